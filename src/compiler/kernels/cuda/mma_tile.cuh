// A block's tile of a GEMM on mma.sync, and the swizzled stages in shared memory through which cp.async feeds it.
//
// Config:
//   Operand                         f16, bf16, f32 for tf32, or a quantised type
//   kWarpsM x kWarpsN               the block's warps; each accumulates kMmaTilesM x 16 rows by kWarpN columns
//   kMmaStepsK                      how many of a stage's four 32-byte steps along K hold channels
//   kNumStages, rows(args), columns(args), weight_columns(args)
//   weight_tile(args, group, step)  the weights for one step of the main loop: weight_columns rows of 128 bytes
#pragma once

#include "cuda/mma.cuh"
#include "cuda/tile_epilogue.cuh"

namespace ingot {

template <class Config>
struct MmaTile {
  using Args = typename Config::Args;
  using T = typename Config::Operand;
  static constexpr int kBlockM = Config::kWarpsM * Config::kMmaTilesM * 16;
  static constexpr int kBlockN = Config::kWarpsN * Config::kWarpN;
  static constexpr int kPiece = 16 / sizeof(T);  // Elements in one copy.
  static constexpr int kRowsPerPass = Config::kWarpsM * Config::kWarpsN * 4;
  using Accumulators = AccumulatorOf<T>[Config::kMmaTilesM][Config::kWarpN / 2];

  INGOT_INLINE MmaTile(const Args& args, u32 shared, int block) : args(args), shared(shared) {
    const int column_tiles = quot(Config::columns(args) + kBlockN - 1, kBlockN);
    const int row_tiles = quot(Config::rows(args) + kBlockM - 1, kBlockM);
    const int line = quot(block, column_tiles);
    group = quot(line, row_tiles);
    top = (line - group * row_tiles) * kBlockM;
    left = (block - line * column_tiles) * kBlockN;
  }

  // A stage is kBlockM rows of data and then kBlockN rows of weights, each of eight 16-byte pieces. A piece's place is
  // XORed with its row's number, so that the same piece of eight rows lies in different banks. That is also wgmma's
  // 128-byte swizzle.
  INGOT_INLINE u32 at(int stage, int row, int piece) const {
    return shared + (stage * (kBlockM + kBlockN) + row) * 128 + (piece ^ row % 8) * 16;
  }

  // These say where in the tile this warp's accumulators start.
  INGOT_INLINE static int first_row() { return threadIdx.x / 32 / Config::kWarpsN * Config::kMmaTilesM * 16; }
  INGOT_INLINE static int first_column() { return threadIdx.x / 32 % Config::kWarpsN * Config::kWarpN; }

  INGOT_INLINE void copy_weights(int step, int stage) const {
    const T* weights = Config::weight_tile(args, group, step);
    const int piece = threadIdx.x % 8;
    INGOT_UNROLL
    for (int pass = 0; pass < kBlockN / kRowsPerPass; ++pass) {
      const int row = pass * kRowsPerPass + threadIdx.x / 8;
      const bool inside = mma::within<kBlockN>(left + row, Config::weight_columns(args));
      mma::copy(at(stage, kBlockM + row, piece), weights + (inside ? (left + row) * 8 + piece : 0) * kPiece, inside);
    }
  }

  // Loads the data's fragments for one 32-byte step of a stage, in the warp's MMA tile `m`.
  INGOT_INLINE mma::Fragments load_data(int stage, int k, int m) const {
    const u32 lane = threadIdx.x % 32;
    const u32 address = at(stage, first_row() + m * 16 + lane % 16, 2 * k + lane / 16);
    return mma::round_operand<T>(mma::load_fragments(address));
  }

  // Loads the weights' fragments for one 32-byte step, in the 16 columns from 16 j on.
  INGOT_INLINE mma::Fragments load_weights(int stage, int k, int j) const {
    const u32 lane = threadIdx.x % 32;
    const u32 address = at(stage, kBlockM + first_column() + j * 16 + lane / 16 * 8 + lane % 8, 2 * k + lane / 8 % 2);
    return mma::round_operand<T>(mma::load_fragments(address));
  }

  INGOT_INLINE void multiply(Accumulators& acc, int stage) const {
    if constexpr (kSame<T, e4m3>) {
      multiply_and_promote(acc, stage);
    } else {
      INGOT_UNROLL
      for (int k = 0; k < Config::kMmaStepsK; ++k) {
        mma::Fragments a[Config::kMmaTilesM];
        INGOT_LANES(Config::kMmaTilesM) a[lane] = load_data(stage, k, lane);
        INGOT_UNROLL
        for (int j = 0; j < Config::kWarpN / 16; ++j) {
          const mma::Fragments b = load_weights(stage, k, j);
          INGOT_UNROLL
          for (int m = 0; m < Config::kMmaTilesM; ++m) {
            mma::multiply<T>(&acc[m][8 * j], a[m], b[0], b[1]);
            mma::multiply<T>(&acc[m][8 * j + 4], a[m], b[2], b[3]);
          }
        }
      }
    }
  }

  // fp8 promotion. Tensor cores add fp8 products in an accumulator of about 14 bits, which would leave a long sum of
  // one sign far too small. So each stage's 128 products are summed from zero, and then added to the total in fp32.
  // Taking 16 columns at a time keeps the partial sums to a few registers.
  INGOT_INLINE void multiply_and_promote(Accumulators& acc, int stage) const {
    mma::Fragments a[Config::kMmaStepsK][Config::kMmaTilesM];
    INGOT_UNROLL
    for (int k = 0; k < Config::kMmaStepsK; ++k) INGOT_LANES(Config::kMmaTilesM) a[k][lane] = load_data(stage, k, lane);
    INGOT_UNROLL
    for (int j = 0; j < Config::kWarpN / 16; ++j) {
      f32 partial[Config::kMmaTilesM][8] = {};
      INGOT_UNROLL
      for (int k = 0; k < Config::kMmaStepsK; ++k) {
        const mma::Fragments b = load_weights(stage, k, j);
        INGOT_UNROLL
        for (int m = 0; m < Config::kMmaTilesM; ++m) {
          mma::multiply<T>(&partial[m][0], a[k][m], b[0], b[1]);
          mma::multiply<T>(&partial[m][4], a[k][m], b[2], b[3]);
        }
      }
      INGOT_UNROLL
      for (int m = 0; m < Config::kMmaTilesM; ++m) INGOT_LANES(8) acc[m][8 * j + lane] += partial[m][lane];
    }
  }

  const Args& args;
  u32 shared;
  int group;
  int top;
  int left;
};

}  // namespace ingot
