// What all CPU kernels use: memory access, conversions, and f32 functions that the compiler can vectorise.
#pragma once

#include "common/quant_types.h"
#include "common/range_checks.h"
#include "common/table.h"

namespace ingot {

template <int kCount, class T>
INGOT_INLINE Vec<T, kCount> load(const T* pointer) {
  Vec<T, kCount> value;
  INGOT_LANES(kCount) value[lane] = pointer[lane];
  return value;
}

template <int kCount, class T>
INGOT_INLINE void store(T* pointer, const Vec<T, kCount>& value) {
  INGOT_LANES(kCount) pointer[lane] = value[lane];
}

// These conversions have no branches, so that loops over them vectorise on any processor.
INGOT_INLINE f32 widen(bf16 a) { return bit_cast<f32>(static_cast<u32>(a.bits) << 16); }

INGOT_INLINE f32 widen(f16 a) {
  const u32 magnitude = a.bits & 0x7fffU;
  const u32 normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224U << 23 : 112U << 23);
  const u32 subnormal = bit_cast<u32>(static_cast<f32>(static_cast<i32>(magnitude)) * 0x1p-24F);
  return bit_cast<f32>((magnitude < 0x400 ? subnormal : normal) | (a.bits & 0x8000U) << 16);
}

template <class T>
INGOT_INLINE T narrow_to_16_bits(f32 a) {
  const u32 bits = bit_cast<u32>(a);
  const u32 magnitude = bits & 0x7fffffffU;
  u32 result;
  if constexpr (kSame<T, bf16>) {
    result = (magnitude + 0x7fff + (magnitude >> 16 & 1)) >> 16;
  } else {
    const u32 normal = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    // Adding one half makes the hardware round at f16's least subnormal, 2^-24.
    const u32 subnormal = bit_cast<u32>(bit_cast<f32>(magnitude) + 0.5F) - (126U << 23);
    result = magnitude < 113U << 23 ? subnormal : least(normal, 0x7c00U);
  }
  return {static_cast<u16>((magnitude > 0x7f800000 ? 0x7fff : result) | (bits >> 16 & 0x8000))};
}

template <class T>
INGOT_INLINE T narrow(f32 a) {
  if constexpr (sizeof(T) == 1) {
    return encode<T>(a);
  } else {
    return narrow_to_16_bits<T>(a);
  }
}

template <class T, int kCount>
INGOT_INLINE Vec<f32, kCount> widen(const Vec<T, kCount>& a) {
  Vec<f32, kCount> result;
  INGOT_LANES(kCount) result[lane] = widen(a[lane]);
  return result;
}

template <class T, int kCount>
INGOT_INLINE Vec<T, kCount> narrow(const Vec<f32, kCount>& a) {
  Vec<T, kCount> result;
  INGOT_LANES(kCount) result[lane].bits = narrow<T>(a[lane]).bits;
  return result;
}

namespace op {

// Adding this changes no number. It isn't a constant, so the compiler can't optimise the addition away.
inline f32 minus_zero = -0.0F;

// A multiplication that is never contracted into its reader's FMA, because it is already part of an FMA of its own.
template <class T>
INGOT_INLINE T unfused_mul(T a, T b) {
  return a * b + minus_zero;
}

// The polynomials are minimax fits on the ranges that they are used for, each good to f32's rounding.
INGOT_INLINE f32 exp(f32 a) {
  constexpr f32 kRounder = 0x1.8p23F;  // Adding it leaves a rounded integer in the low bits.
  const f32 x = a < -105 ? -105 : (a > 89 ? 89 : a);
  const f32 shifted = x * 1.44269504F + kRounder;
  const f32 n = shifted - kRounder;
  // ln 2 is split in two, so that the product with the first part is exact.
  const f32 r = (x - n * 0.693359375F) + n * 2.12194440e-4F;
  const f32 p = 0.499999934F + r * (0.166665206F + r * (0.041668388F + r * (0.00836871792F + r * 0.00138146099F)));
  // 2^n is applied as two factors, since a single one couldn't reach the subnormals or infinity.
  const i32 power = bit_cast<i32>(shifted) - bit_cast<i32>(kRounder);
  const i32 half = power >> 1;
  return (1 + (r + r * r * p)) * bit_cast<f32>((half + 127U) << 23) * bit_cast<f32>((power - half + 127U) << 23);
}

INGOT_INLINE f32 sigmoid(f32 a) { return 1 / (1 + exp(-a)); }

INGOT_INLINE f32 tanh(f32 a) {
  const f32 s = a * a;
  const f32 p = -0.33333298F + s * (0.13331924F + s * (-0.0537838196F + s * (0.0207959317F + s * -0.00589510731F)));
  const f32 far = __builtin_copysignf(1 - 2 / (1 + exp(2 * abs(a))), a);
  return abs(a) < 0.6F ? a + a * s * p : far;
}

INGOT_INLINE f32 erf(f32 a) {
  const f32 s = a * a;
  const f32 near = 1.12837917F +
                   s * (-0.376126258F +
                        s * (0.112835851F + s * (-0.0268538112F +
                                                 s * (0.00518832623F + s * (-0.000801017945F + s * 7.85381007e-05F)))));
  const f32 x = abs(a) > 4 ? 4 : abs(a);
  const f32 log_erfc =
      -0.000353688691F +
      x * (-1.12704016F + x * (-0.638225486F +
                               x * (-0.103037529F + x * (0.0218053917F + x * (-0.00293962491F + x * 0.00018557573F)))));
  const f32 far = __builtin_copysignf(1 - exp(log_erfc), a);
  return x < 1 ? a * near : far;
}

}  // namespace op
}  // namespace ingot
