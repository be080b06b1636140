// FlashAttention's two matmuls, Q K^T and P V, on mma.sync. Each warp multiplies its own 16 queries.
#pragma once

#include "cuda/attention.cuh"

namespace ingot {

template <class Config>
struct WarpMatmuls {
  using T = typename Config::Operand;
  static constexpr int kBlockN = Config::kBlockN;
  static constexpr int kHeadDim = (Config::kHeadDim + 15) / 16 * 16;
  static constexpr int kValueDim = (Config::kValueDim + 31) / 32 * 32;

  // An odd number of 16-byte pieces in a row puts eight neighbouring rows in different banks.
  INGOT_INLINE static constexpr int row_bytes(int width) { return 2 * width + 16; }
  INGOT_INLINE static u32 offset(int /*rows*/, int width, u32 row, u32 piece) {
    return row * row_bytes(width) + piece * 16;
  }
  INGOT_INLINE static void publish_copies() {}

  INGOT_INLINE static void score(f32 (&scores)[kBlockN / 2], u32 queries, u32 keys,
                                 u32 first_query = threadIdx.x / 32 * 16) {
    const u32 lane = threadIdx.x % 32;
    queries += offset(0, kHeadDim, first_query + lane % 16, lane / 16);
    keys += offset(0, kHeadDim, lane / 16 * 8 + lane % 8, lane / 8 % 2);
    INGOT_UNROLL
    for (int i = 0; i < kBlockN / 2; ++i) scores[i] = 0;
    INGOT_UNROLL
    for (int k = 0; k < kHeadDim / 16; ++k) {
      const mma::Fragments a = mma::load_fragments(queries + k * 32);
      INGOT_UNROLL
      for (int j = 0; j < kBlockN / 16; ++j) {
        const mma::Fragments b = mma::load_fragments(keys + offset(0, kHeadDim, 16 * j, 2 * k));
        mma::multiply<T>(&scores[8 * j], a, b[0], b[1]);
        mma::multiply<T>(&scores[8 * j + 4], a, b[2], b[3]);
      }
    }
  }

  INGOT_INLINE static void accumulate(f32 (&acc)[kValueDim / 2], mma::Fragments (&weights)[kBlockN / 16], u32 values) {
    values += offset(0, kValueDim, threadIdx.x % 16, threadIdx.x % 32 / 16);
    INGOT_UNROLL
    for (int k = 0; k < kBlockN / 16; ++k) {
      INGOT_UNROLL
      for (int j = 0; j < (Config::kValueDim + 15) / 16; ++j) {
        const mma::Fragments b = mma::load_fragments_transposed(values + offset(0, kValueDim, 16 * k, 2 * j));
        mma::multiply<T>(&acc[8 * j], weights[k], b[0], b[1]);
        mma::multiply<T>(&acc[8 * j + 4], weights[k], b[2], b[3]);
      }
    }
  }
};

template <class Config>
using AttentionKernel = Attention<Config, WarpMatmuls<Config>>;

}  // namespace ingot
