// Attention's two products on wgmma. Each warpgroup multiplies its own 64 queries.
#pragma once

#include "cuda/attention.cuh"
#include "cuda/wgmma.cuh"

namespace ingot {

template <class Config>
struct WarpgroupProducts {
  using T = typename Config::Operand;
  static constexpr int kKeys = Config::kKeys;
  static constexpr int kKeyWidth = (Config::kKeyWidth + 15) / 16 * 16;
  static constexpr int kValueWidth = (Config::kValueWidth + 63) / 64 * 64;

  // A tile is panels of 64 columns, each in the 128-byte swizzle.
  INGOT_INLINE static constexpr int row_bytes(int width) { return (width + 63) / 64 * 128; }
  INGOT_INLINE static u32 offset(int rows, int /*width*/, u32 row, u32 piece) {
    return (piece / 8 * rows + row) * 128 + (piece % 8 ^ row % 8) * 16;
  }
  INGOT_INLINE static void publish_copies() { wgmma::publish_operands(); }

  INGOT_INLINE static void score(f32 (&scores)[kKeys / 2], u32 queries, u32 keys) {
    const u64 a = wgmma::descriptor(queries + __shfl_sync(~0U, threadIdx.x / 128, 0) * 64 * 128);
    const u64 b = wgmma::descriptor(keys);
    wgmma::begin();
    INGOT_UNROLL
    for (int k = 0; k < kKeyWidth / 16; ++k) {
      wgmma::multiply<T>(scores, a + offset(16 * Config::kWarps, 0, 0, 2 * k) / 16, b + offset(kKeys, 0, 0, 2 * k) / 16,
                         k > 0);
    }
    wgmma::commit();
    wgmma::wait<0>();
    wgmma::pin(scores);
  }

  INGOT_INLINE static void accumulate(f32 (&sums)[kValueWidth / 2], mma::Fragments (&weights)[kKeys / 16], u32 values) {
    // Every register that the products read must be written before they begin.
    INGOT_LANES(kKeys / 4) asm volatile("" : "+r"(weights[lane / 4][lane % 4]));
    wgmma::pin(sums);
    const u64 b = wgmma::descriptor(values);
    wgmma::begin();
    INGOT_UNROLL
    for (int k = 0; k < kKeys / 16; ++k) {
      INGOT_UNROLL
      for (int panel = 0; panel < kValueWidth / 64; ++panel) {
        wgmma::multiply_transposed<T>(&sums[32 * panel], weights[k], b + offset(kKeys, 0, 16 * k, 8 * panel) / 16);
      }
    }
    wgmma::commit();
    wgmma::wait<0>();
    wgmma::pin(sums);
  }
};

template <class Config>
using AttentionKernel = Attention<Config, WarpgroupProducts<Config>>;

}  // namespace ingot
