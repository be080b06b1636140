// The graph's operations where they differ from C++'s, with the meanings that ir/ops.h gives them.
#pragma once

#include "common/types.h"

namespace ingot {

// Index arithmetic. The first two use unsigned division, which is cheaper, so they take no negative number and no zero
// divisor.
template <class T>
INGOT_INLINE T quot(T a, T b) {
  if constexpr (sizeof(T) == 4) return static_cast<u32>(a) / static_cast<u32>(b);
  return static_cast<u64>(a) / static_cast<u64>(b);
}
template <class T>
INGOT_INLINE T modulo(T a, T b) {
  if constexpr (sizeof(T) == 4) return static_cast<u32>(a) % static_cast<u32>(b);
  return static_cast<u64>(a) % static_cast<u64>(b);
}

template <class T>
INGOT_INLINE T floor_quot(T a, T b) {
  return b <= 0 ? 0 : a / b - (a % b < 0);
}
template <class T>
INGOT_INLINE T floor_rem(T a, T b) {
  return b <= 0 ? 0 : a - floor_quot(a, b) * b;
}
template <class T>
INGOT_INLINE T least(T a, T b) {
  return a < b ? a : b;
}
template <class T>
INGOT_INLINE T most(T a, T b) {
  return a > b ? a : b;
}

// Counts a negative index from the end. An index that is out of range becomes 0, so that the load is harmless, and
// raises the run-time error if the element is used, which `counts` says.
template <class Index>
INGOT_INLINE Index checked_index(i64 index, Index extent, bool counts, u32* fault) {
  if (index < 0) index += extent;
  if (index >= 0 && index < extent) return static_cast<Index>(index);
  if (counts) *static_cast<volatile u32*>(fault) = 1;
  return 0;
}

template <class T>
INGOT_INLINE T checked(T value, bool holds, u32* fault) {
  if (!holds) *static_cast<volatile u32*>(fault) = 1;
  return value;
}

// This does the same for a run-time error whose message ends in a number.
template <class T>
INGOT_INLINE T checked(T value, bool holds, u32* fault, i64 number) {
  if (!holds) *static_cast<volatile u32*>(fault) = static_cast<u32>(least<i64>(number, 0xfffffffe) + 1);
  return value;
}

namespace op {

// Signed overflow is undefined in C++, so integers are computed unsigned.
template <class T>
INGOT_INLINE auto wrapping(T a) {
  if constexpr (kFloat<T>) {
    return a;
  } else if constexpr (sizeof(T) == 8) {
    return static_cast<u64>(a);
  } else {
    return static_cast<u32>(a);
  }
}

template <class T>
INGOT_INLINE T add(T a, T b) {
  return static_cast<T>(wrapping(a) + wrapping(b));
}
template <class T>
INGOT_INLINE T sub(T a, T b) {
  return static_cast<T>(wrapping(a) - wrapping(b));
}
template <class T>
INGOT_INLINE T mul(T a, T b) {
  return static_cast<T>(wrapping(a) * wrapping(b));
}
template <class T>
INGOT_INLINE T neg(T a) {
  return static_cast<T>(-wrapping(a));
}

template <class T>
INGOT_INLINE T abs(T a) {
  if constexpr (kSigned<T>) return a < 0 ? neg(a) : a;
  return a;
}

template <class T>
INGOT_INLINE T div(T a, T b) {
  if constexpr (!kFloat<T>) {
    if (b == 0) return 0;
    if (kSigned<T> && b == T(-1)) return neg(a);
  }
  return a / b;
}

template <class T>
INGOT_INLINE T rem(T a, T b) {
  return b == 0 || (kSigned<T> && b == T(-1)) ? 0 : a % b;
}

template <class T>
INGOT_INLINE T pow(T base, T exponent) {
  if constexpr (kSigned<T>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
  }
  T result = 1;
  for (u64 bits = static_cast<u64>(exponent); bits != 0; bits >>= 1, base = mul(base, base)) {
    if (bits & 1) result = mul(result, base);
  }
  return result;
}

template <class T>
INGOT_INLINE T min(T a, T b) {
  return (a < b) | (a != a) ? a : b;
}
template <class T>
INGOT_INLINE T max(T a, T b) {
  return (a > b) | (a != a) ? a : b;
}

template <class T>
INGOT_INLINE T shift_left(T a, T b) {
  return static_cast<u64>(b) >= 8 * sizeof(T) ? 0 : static_cast<T>(wrapping(a) << b);
}
template <class T>
INGOT_INLINE T shift_right(T a, T b) {
  constexpr u64 kMask = ~0ULL >> (64 - 8 * sizeof(T));
  return static_cast<u64>(b) >= 8 * sizeof(T) ? 0 : static_cast<T>((static_cast<u64>(a) & kMask) >> b);
}

INGOT_INLINE u64 mul_high(u64 a, u64 b) {
#ifdef __CUDACC__
  return __umul64hi(a, b);
#else
  return static_cast<u64>(static_cast<unsigned __int128>(a) * b >> 64);
#endif
}

// Philox4x64-10, the counter-based generator of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
INGOT_INLINE i64 philox(i64 seed, i64 draw, i64 position) {
  constexpr u64 kFirst = 0xD2E7470EE14C6C93ULL;
  constexpr u64 kSecond = 0xCA5A826395121157ULL;
  u64 a = static_cast<u64>(position) / 4 + 1, b = draw, c = 0, d = 0;
  u64 key_low = seed, key_high = 0;
  INGOT_UNROLL
  for (int round = 0; round < 10; ++round) {
    const u64 next_a = mul_high(kSecond, c) ^ b ^ key_low;
    const u64 next_c = mul_high(kFirst, a) ^ d ^ key_high;
    b = kSecond * c;
    d = kFirst * a;
    a = next_a;
    c = next_c;
    key_low += 0x9E3779B97F4A7C15ULL;
    key_high += 0xBB67AE8584CAA73BULL;
  }
  return position & 2 ? (position & 1 ? d : c) : (position & 1 ? b : a);
}

// Converts a float to an integer. It truncates and saturates, and a NaN becomes 0.
template <class To, class From>
INGOT_INLINE To truncate(From a) {
  constexpr u64 kHighest = ~0ULL >> (64 - 8 * sizeof(To) + kSigned<To>);
  constexpr To kLowest = kSigned<To> ? static_cast<To>(~kHighest) : 0;
  if (a != a) return 0;
  if (a >= static_cast<From>(kHighest)) return static_cast<To>(kHighest);
  return a <= static_cast<From>(kLowest) ? kLowest : static_cast<To>(a);
}

// These wrap the C library's functions, which the two back ends name differently. Each back end defines exp, tanh, erf
// and sigmoid for f32 itself.
#define INGOT_MATH(name, c_name)                                 \
  INGOT_INLINE f32 name(f32 a) { return INGOT_C(c_name##f)(a); } \
  INGOT_MATH_F64(name, c_name)
#define INGOT_MATH_F64(name, c_name) \
  INGOT_INLINE f64 name(f64 a) { return INGOT_C(c_name)(a); }
#ifdef __CUDACC__
#define INGOT_C(name) ::name
#else
#define INGOT_C(name) __builtin_##name
#endif

INGOT_MATH(abs, fabs)
INGOT_MATH(floor, floor)
INGOT_MATH(ceil, ceil)
INGOT_MATH(round, rint)
INGOT_MATH(sqrt, sqrt)
INGOT_MATH(expm1, expm1)
INGOT_MATH(log, log)
INGOT_MATH(log1p, log1p)
INGOT_MATH(sin, sin)
INGOT_MATH(cos, cos)
INGOT_MATH(tan, tan)
INGOT_MATH(asin, asin)
INGOT_MATH(acos, acos)
INGOT_MATH(atan, atan)
INGOT_MATH(sinh, sinh)
INGOT_MATH(cosh, cosh)
INGOT_MATH(asinh, asinh)
INGOT_MATH(acosh, acosh)
INGOT_MATH(atanh, atanh)
INGOT_MATH_F64(exp, exp)
INGOT_MATH_F64(tanh, tanh)
INGOT_MATH_F64(erf, erf)
INGOT_INLINE f64 sigmoid(f64 a) { return 1 / (1 + exp(-a)); }

INGOT_INLINE f32 rem(f32 a, f32 b) { return INGOT_C(fmodf)(a, b); }
INGOT_INLINE f64 rem(f64 a, f64 b) { return INGOT_C(fmod)(a, b); }
INGOT_INLINE f32 pow(f32 a, f32 b) { return INGOT_C(powf)(a, b); }
INGOT_INLINE f64 pow(f64 a, f64 b) { return INGOT_C(pow)(a, b); }

}  // namespace op
}  // namespace ingot
