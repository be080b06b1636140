// The epilogue of a tensor-core tile, which stores straight from the accumulator registers.
//
// mma.sync and wgmma lay a warp's 16 rows out alike: register 4j + 2h + e of lane l holds row l / 4 + 8h and column 8j
// + 2(l % 4) + e. The weights' columns are interleaved (see ir::Gemm), so in each slab of 32 columns a lane really
// holds the eight columns from 8(l % 4) on. It can store those as 16 bytes, without transposing them through shared
// memory.
#pragma once

#include "common/epilogue.h"
#include "cuda/base.cuh"

namespace ingot {

template <class Accumulator, int kRegisters>
INGOT_INLINE Vec<f32, 8> strip_of(const Accumulator (&acc)[kRegisters], int slab, int half) {
  Vec<f32, 8> strip;
  INGOT_LANES(8) strip[lane] = acc[16 * slab + 4 * (lane / 2) + 2 * half + lane % 2];
  return strip;
}

// Returns this thread's two rows among the 16 that start at `first`.
INGOT_INLINE Vec<int, 2> own_rows(int first) {
  const int row = first + threadIdx.x % 32 / 4;
  return {row, row + 8};
}

// One warp's share of a tile is kMmaTilesM MMA tiles of 16 rows, which start kMmaTileStride rows apart, by kColumns.
template <class Config, int kMmaTilesM, int kMmaTileStride, int kColumns>
class TileEpilogue {
 public:
  using Args = typename Config::Args;

  // Starts the epilogue's first loads, so that the main loop hides their latency. `rows` are this thread's two rows in
  // the first MMA tile.
  INGOT_INLINE TileEpilogue(const Args& args, int group, Vec<int, 2> rows, int first_column)
      : group_(group), rows_(rows), column_(first_column + threadIdx.x % 4 * 8) {
    INGOT_UNROLL
    for (int slab = 0; slab < kAhead; ++slab) fetch(args, slab);
  }

  template <class Accumulator>
  INGOT_INLINE void finish(const Args& args, const Accumulator (&acc)[kMmaTilesM][kColumns / 2]) {
    u32 peaks[2 * kMmaTilesM] = {};
    INGOT_UNROLL
    for (int slab = 0; slab < kSlabs; ++slab) {
      if constexpr (kAhead == 0) fetch(args, slab);
      INGOT_UNROLL
      for (int i = 0; i < 2 * kMmaTilesM; ++i) {
        strips_[slab % kHeld][i].finish(args, group_, row(i), column_ + 32 * slab, strip_of(acc[i / 2], slab, i % 2),
                                        peaks[i]);
      }
      if (kAhead > 0 && slab + kAhead < kSlabs) fetch(args, slab + kAhead);
    }
    INGOT_LANES(2 * kMmaTilesM) Config::check_row(args, peaks[lane], acc[lane / 2][2 * (lane % 2)]);
  }

 private:
  static constexpr int kSlabs = kColumns / 32;
  static constexpr int kAhead = Config::kSlabsAhead < kSlabs ? Config::kSlabsAhead : kSlabs;
  static constexpr int kHeld = kAhead > 0 ? kAhead : 1;

  INGOT_INLINE int row(int i) const { return rows_[i % 2] + i / 2 * kMmaTileStride; }

  INGOT_INLINE void fetch(const Args& args, int slab) {
    INGOT_UNROLL
    for (int i = 0; i < 2 * kMmaTilesM; ++i) strips_[slab % kHeld][i].fetch(args, group_, row(i), column_ + 32 * slab);
  }

  int group_;
  Vec<int, 2> rows_;
  int column_;
  Strip<Config, 8> strips_[kHeld][2 * kMmaTilesM];
};

}  // namespace ingot
