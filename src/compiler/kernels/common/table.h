// An open-addressing hash table with linear probing. A slot holds a key's position and not the key, so that one 32-bit
// compare-and-swap claims it.
//
// Which slot a key gets depends on the order in which threads arrive, but the position that is found for it doesn't.
#pragma once

#include "common/types.h"

namespace ingot {

constexpr i32 kEmptySlot = -1;

INGOT_INLINE u32 first_slot(i64 key, u32 slots) {
  u64 mixed = static_cast<u64>(key) * 0x9e3779b97f4a7c15ULL;
  mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93ULL;
  return (mixed >> 32) * slots >> 32;
}

INGOT_INLINE u32 next_slot(u32 slot, u32 slots) { return slot + 1 < slots ? slot + 1 : 0; }

// An atomic compare-and-swap, which returns the old value.
INGOT_INLINE i32 swap_if_equal(i32* place, i32 expected, i32 value) {
#ifdef __CUDACC__
  return atomicCAS(place, expected, value);
#else
  __atomic_compare_exchange_n(place, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
#endif
}

// Where several keys are equal, the table keeps the lowest position.
INGOT_INLINE void insert_key(i32* table, u32 slots, const i64* keys, i32 position) {
  const i64 key = keys[position];
  if (key < 0) return;
  for (u32 slot = first_slot(key, slots);; slot = next_slot(slot, slots)) {
    i32 held = swap_if_equal(table + slot, kEmptySlot, position);
    if (held == kEmptySlot) return;
    if (keys[held] != key) continue;
    while (position < held) {
      const i32 found = swap_if_equal(table + slot, held, position);
      held = found == held ? position : found;
    }
    return;
  }
}

// The search ends, since there are more slots than keys.
INGOT_INLINE i32 find_key(const i32* table, u32 slots, const i64* keys, i64 key) {
  if (key < 0) return kEmptySlot;
  for (u32 slot = first_slot(key, slots);; slot = next_slot(slot, slots)) {
    const i32 held = table[slot];
    if (held == kEmptySlot || keys[held] == key) return held;
  }
}

}  // namespace ingot
