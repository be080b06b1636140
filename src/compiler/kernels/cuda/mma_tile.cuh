// A block's tile of a product, and the ring in shared memory through which cp.async feeds it.
//
// Config:
//   Operand                f16, bf16, f32 for tf32, or a code
//   kWarpRows, kWarpColumns  the block's warps, each holding kBlocks x 16 rows of kColumns sums
//   kStages, kSlices, rows(args), columns(args), weight_columns(args)
//   weight_block(args, group, step)   weight_columns rows of 128 bytes
#pragma once

#include "cuda/drain.cuh"
#include "cuda/mma.cuh"

namespace ingot {

template <class Config>
struct MmaTile {
  using Args = typename Config::Args;
  using T = typename Config::Operand;
  static constexpr int kRows = Config::kWarpRows * Config::kBlocks * 16;
  static constexpr int kColumns = Config::kWarpColumns * Config::kColumns;
  static constexpr int kPiece = 16 / sizeof(T);  // Elements in one copy.
  static constexpr int kRowsPerPass = Config::kWarpRows * Config::kWarpColumns * 4;
  using Sums = SumOf<T>[Config::kBlocks][Config::kColumns / 2];

  INGOT_INLINE MmaTile(const Args& args, u32 shared, int block) : args(args), shared(shared) {
    const int column_tiles = quot(Config::columns(args) + kColumns - 1, kColumns);
    const int row_tiles = quot(Config::rows(args) + kRows - 1, kRows);
    const int line = quot(block, column_tiles);
    group = quot(line, row_tiles);
    top = (line - group * row_tiles) * kRows;
    left = (block - line * column_tiles) * kColumns;
  }

  // A stage is kRows rows of data and then kColumns of weights, each of eight pieces. The pieces of a row are permuted
  // by its number, so that the same piece of eight rows lies in different banks. That is also wgmma's swizzle.
  INGOT_INLINE u32 at(int stage, int row, int piece) const {
    return shared + (stage * (kRows + kColumns) + row) * 128 + (piece ^ row % 8) * 16;
  }

  // Where this warp's sums start, in the tile.
  INGOT_INLINE static int first_row() { return threadIdx.x / 32 / Config::kWarpColumns * Config::kBlocks * 16; }
  INGOT_INLINE static int first_column() { return threadIdx.x / 32 % Config::kWarpColumns * Config::kColumns; }

  INGOT_INLINE void copy_weights(int step, int stage) const {
    const T* block = Config::weight_block(args, group, step);
    const int piece = threadIdx.x % 8;
    INGOT_UNROLL
    for (int pass = 0; pass < kColumns / kRowsPerPass; ++pass) {
      const int row = pass * kRowsPerPass + threadIdx.x / 8;
      const bool inside = mma::within<kColumns>(left + row, Config::weight_columns(args));
      mma::copy(at(stage, kRows + row, piece), block + (inside ? (left + row) * 8 + piece : 0) * kPiece, inside);
    }
  }

  // The data's fragments for one slice of a stage, in a block of 16 rows.
  INGOT_INLINE mma::Fragments load_data(int stage, int slice, int block) const {
    const u32 lane = threadIdx.x % 32;
    const u32 address = at(stage, first_row() + block * 16 + lane % 16, 2 * slice + lane / 16);
    return mma::round_operand<T>(mma::load_fragments(address));
  }

  // The weights' fragments for one slice, in the 16 columns from 16 j on.
  INGOT_INLINE mma::Fragments load_weights(int stage, int slice, int j) const {
    const u32 lane = threadIdx.x % 32;
    const u32 address = at(stage, kRows + first_column() + j * 16 + lane / 16 * 8 + lane % 8, 2 * slice + lane / 8 % 2);
    return mma::round_operand<T>(mma::load_fragments(address));
  }

  INGOT_INLINE void multiply(Sums& sums, int stage) const {
    if constexpr (kSame<T, e4m3>) {
      multiply_and_promote(sums, stage);
    } else {
      INGOT_UNROLL
      for (int k = 0; k < Config::kSlices; ++k) {
        mma::Fragments a[Config::kBlocks];
        INGOT_LANES(Config::kBlocks) a[lane] = load_data(stage, k, lane);
        INGOT_UNROLL
        for (int j = 0; j < Config::kColumns / 16; ++j) {
          const mma::Fragments b = load_weights(stage, k, j);
          INGOT_UNROLL
          for (int block = 0; block < Config::kBlocks; ++block) {
            mma::multiply<T>(&sums[block][8 * j], a[block], b[0], b[1]);
            mma::multiply<T>(&sums[block][8 * j + 4], a[block], b[2], b[3]);
          }
        }
      }
    }
  }

  // fp8 promotion. Tensor cores add fp8 products in an accumulator of about 14 bits, which would leave a long sum of
  // one sign far too small. So each stage's 128 products are summed from zero, and then added to the total in fp32.
  // Taking 16 columns at a time keeps the partial sums to a few registers.
  INGOT_INLINE void multiply_and_promote(Sums& sums, int stage) const {
    mma::Fragments a[Config::kSlices][Config::kBlocks];
    INGOT_UNROLL
    for (int k = 0; k < Config::kSlices; ++k) INGOT_LANES(Config::kBlocks) a[k][lane] = load_data(stage, k, lane);
    INGOT_UNROLL
    for (int j = 0; j < Config::kColumns / 16; ++j) {
      f32 partial[Config::kBlocks][8] = {};
      INGOT_UNROLL
      for (int k = 0; k < Config::kSlices; ++k) {
        const mma::Fragments b = load_weights(stage, k, j);
        INGOT_UNROLL
        for (int block = 0; block < Config::kBlocks; ++block) {
          mma::multiply<T>(&partial[block][0], a[k][block], b[0], b[1]);
          mma::multiply<T>(&partial[block][4], a[k][block], b[2], b[3]);
        }
      }
      INGOT_UNROLL
      for (int block = 0; block < Config::kBlocks; ++block)
        INGOT_LANES(8) sums[block][8 * j + lane] += partial[block][lane];
    }
  }

  const Args& args;
  u32 shared;
  int group;
  int top;
  int left;
};

}  // namespace ingot
