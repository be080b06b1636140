// The quantised types, which ir/quant_type.h describes. They are stored in a byte, and arithmetic widens them to f32.
#pragma once

#include "common/ops.h"

namespace ingot {

struct int8 {
  u8 bits;
};
struct uint8 {
  u8 bits;
};
struct e4m3 {
  u8 bits;
};

template <class T>
constexpr bool kInteger = kSame<T, int8> || kSame<T, uint8>;

// The type of the tensor cores' accumulators for operands of type T.
template <bool kIntegerOperands>
struct Accumulating {
  using Type = f32;
};
template <>
struct Accumulating<true> {
  using Type = i32;
};
template <class T>
using AccumulatorOf = typename Accumulating<kInteger<T>>::Type;

namespace op {

// Clamps and rounds to the nearest integer. Adding a large power of two makes the hardware round away the low bits.
INGOT_INLINE f32 round_within(f32 a, f32 lowest, f32 highest) {
  return (a != a ? 0 : least(most(a, lowest), highest)) + 0x1.8p23F - 0x1.8p23F;
}

INGOT_INLINE f32 to_int8(f32 a) { return round_within(a, -128, 127); }
INGOT_INLINE f32 to_uint8(f32 a) { return round_within(a, 0, 255); }

INGOT_INLINE f32 to_e4m3(f32 a) {
  const f32 magnitude = abs(a) > 448 ? 448 : abs(a);
  const f32 rounder = bit_cast<f32>((bit_cast<u32>(most(magnitude, 0x1p-6F)) & 0x7f800000) + (20 << 23));
  return bit_cast<f32>(bit_cast<u32>(magnitude + rounder - rounder) | (bit_cast<u32>(a) & 0x80000000));
}

}  // namespace op

INGOT_INLINE f32 widen(int8 a) { return static_cast<i8>(a.bits); }
INGOT_INLINE f32 widen(uint8 a) { return a.bits; }

INGOT_INLINE f32 widen(e4m3 a) {
  const i32 magnitude = a.bits & 0x7f;
  const u32 normal = magnitude == 0x7f ? 0x7fc00000 : (magnitude + (120 << 3)) << 20;
  const u32 subnormal = bit_cast<u32>(static_cast<f32>(magnitude) * 0x1p-9F);
  return bit_cast<f32>((magnitude < 8 ? subnormal : normal) | (a.bits & 0x80U) << 24);
}

// Rounds and saturates a value, and returns its byte.
template <class T>
INGOT_INLINE T encode(f32 a) {
  if constexpr (kInteger<T>) {
    return {static_cast<u8>(static_cast<i32>(kSame<T, int8> ? op::to_int8(a) : op::to_uint8(a)))};
  } else {
    const f32 magnitude = op::abs(op::to_e4m3(a));
    const u32 subnormal = bit_cast<u32>(magnitude + 0x1p14F) & 7;
    const u32 bits = magnitude < 0x1p-6F ? subnormal : (bit_cast<u32>(magnitude) >> 20) - (120 << 3);
    return {static_cast<u8>(a != a ? 0x7f : bits | (bit_cast<u32>(a) >> 24 & 0x80))};
  }
}

}  // namespace ingot
