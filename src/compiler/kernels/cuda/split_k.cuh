// The reduction for split-K, through distributed shared memory. It adds up the partial tiles of a cluster's blocks, and
// runs the epilogue on the sum.
//
// The unit of exchange is one strip from every lane of a warp, which is 8 rows by 32 columns, or 1024 bytes. Units are
// owned by the blocks round-robin. Each block sends every unit to its owner, which adds them in rank order, so every
// run gives the same bits.
#pragma once

#include "cuda/hopper.cuh"
#include "cuda/tile_epilogue.cuh"

namespace ingot {

// The tile has kWarps * 16 rows and kBlockN columns.
template <class Config, int kWarps, int kBlockN>
class SplitKReduction {
 public:
  using Args = typename Config::Args;
  static constexpr int kUnitsPerWarp = kBlockN / 16;
  static constexpr int kUnits = kWarps * kUnitsPerWarp;
  static constexpr int kInboxBytes = kUnits * 1024;  // Laid out as [sender][slot][half of a strip][lane].

  INGOT_INLINE SplitKReduction(const Args& args, int group, int first_row, int first_column)
      : group_(group), row_(first_row + threadIdx.x % 32 / 4), column_(first_column + threadIdx.x % 4 * 8) {
    INGOT_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) strips_[turn].fetch(args, group_, row(turn), column(turn));
  }

  // The mbarrier `delivered` must be expecting kInboxBytes.
  template <class Accumulator>
  INGOT_INLINE void finish(const Args& args, const Accumulator (&acc)[kBlockN / 2], u32 inbox, Barrier delivered) {
    inbox += threadIdx.x % 32 * 16;
    INGOT_UNROLL
    for (int i = 0; i < kUnitsPerWarp; ++i) {
      const int unit = threadIdx.x / 32 * kUnitsPerWarp + i;
      const u32 to = inbox + (cluster_rank() * kSlots + unit / kSplitK) * 1024;
      const Vec<f32, 8> s = strip_of(acc, i / 2, i % 2);
      send(to, delivered, unit % kSplitK, s[0], s[1], s[2], s[3]);
      send(to + 512, delivered, unit % kSplitK, s[4], s[5], s[6], s[7]);
    }
    delivered.wait(0);
    INGOT_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      if (slot(turn) >= kSlots) break;
      Vec<f32, 8> total{};
      INGOT_UNROLL
      for (int part = 0; part < 2 * kSplitK; ++part) {
        const Vec<f32, 4> v = load_shared(inbox + (part / 2 * kSlots + slot(turn)) * 1024 + part % 2 * 512);
        INGOT_LANES(4) total[part % 2 * 4 + lane] += v[lane];
      }
      strips_[turn].finish(args, group_, row(turn), column(turn), total);
    }
  }

 private:
  static constexpr int kSplitK = Config::kSplitK;
  static constexpr int kSlots = kUnits / kSplitK;  // The units that one block owns.
  static constexpr int kTurns = (kSlots + kWarps - 1) / kWarps;
  static_assert(kUnits % kSplitK == 0);

  INGOT_INLINE static int slot(int turn) { return turn * kWarps + threadIdx.x / 32; }
  INGOT_INLINE static u32 unit(int turn) { return slot(turn) * kSplitK + cluster_rank(); }
  INGOT_INLINE int row(int turn) const { return row_ + unit(turn) / kUnitsPerWarp * 16 + unit(turn) % 2 * 8; }
  INGOT_INLINE int column(int turn) const { return column_ + unit(turn) % kUnitsPerWarp / 2 * 32; }

  int group_;
  int row_;
  int column_;
  Strip<Config, 8> strips_[kTurns];
};

}  // namespace ingot
