// Vector registers of floats, for the CPU's GEMM and attention.
#pragma once

#include "cpu/base.h"

namespace ingot {

// This is spelled out for each width, because GCC drops a vector_size that depends on a template parameter.
template <int kWidth>
struct Simd;
template <>
struct Simd<4> {
  using Type = f32 __attribute__((vector_size(16)));
};
template <>
struct Simd<8> {
  using Type = f32 __attribute__((vector_size(32)));
};
template <>
struct Simd<16> {
  using Type = f32 __attribute__((vector_size(64)));
};

// Loads kWidth elements, and widens them if they have 16 bits.
template <int kWidth, class T>
INGOT_INLINE typename Simd<kWidth>::Type load_register(const T* from) {
  typename Simd<kWidth>::Type result;
  if constexpr (kSame<T, f32>) __builtin_memcpy(&result, from, sizeof result);
#ifdef __F16C__
  if constexpr (kSame<T, f16>) {
    asm("vcvtph2ps %1, %0" : "=v"(result) : "m"(*reinterpret_cast<const T(*)[kWidth]>(from)));
    return result;
  }
#endif
  if constexpr (!kSame<T, f32>) INGOT_LANES(kWidth) result[lane] = widen(from[lane]);
  return result;
}

template <class Register>
INGOT_INLINE void store_register(f32* to, Register value) {
  __builtin_memcpy(to, &value, sizeof value);
}

// Returns the elements as floats: where they lie if they are floats already, and otherwise in `scratch`.
template <int kWidth, class T>
INGOT_INLINE const f32* as_floats(const T* from, int count, f32* scratch) {
  if constexpr (kSame<T, f32>) {
    return from;
  } else {
    int i = 0;
    for (; i + kWidth <= count; i += kWidth) store_register(scratch + i, load_register<kWidth>(from + i));
    for (; i < count; ++i) scratch[i] = widen(from[i]);
    return scratch;
  }
}

}  // namespace ingot
