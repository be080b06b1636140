// Raises a fault word when a value doesn't survive the narrow type that it is given.
#pragma once

#include "common/ops.h"

namespace ingot {

// The bits of the least float32 that rounds to infinity in T.
template <class T>
constexpr u32 kOverflowBits = kSame<T, f16> ? 0x477ff000 : 0x7f7f8000;

// An infinity or a NaN is stored as what it is, so only a finite value can overflow.
template <class T, int kCount>
INGOT_INLINE void check_for_overflow(const Vec<f32, kCount>& values, u32* fault) {
#ifdef __CUDACC__
  f32 peak = 0;
  // Adding x * 0 makes an infinity a NaN, which the maximum ignores. That takes two instructions for each value.
  INGOT_LANES(kCount) peak = ::fmaxf(peak, ::fabsf(::fmaf(values[lane], 0, values[lane])));
  if (peak >= bit_cast<f32>(kOverflowBits<T>)) *fault = 1;
#else
  constexpr u32 kInfinityBits = 0x7f800000;
  u32 found = 0;
  INGOT_LANES(kCount) {
    found |= (bit_cast<u32>(values[lane]) & 0x7fffffff) - kOverflowBits<T> < kInfinityBits - kOverflowBits<T>;
  }
  checked(0, found == 0, fault);
#endif
}

template <class T>
INGOT_INLINE void check_for_overflow(f32 value, u32* fault) {
  check_for_overflow<T>(splat<1>(value), fault);
}

template <int kCount>
INGOT_INLINE void check_for_nan(const Vec<f32, kCount>& values, u32* fault) {
  u32 found = 0;
  INGOT_LANES(kCount) found |= values[lane] != values[lane];
  checked(0, found == 0, fault);
}

INGOT_INLINE void check_for_nan(f32 value, u32* fault) { checked(0, value == value, fault); }

}  // namespace ingot
