// Sparse convolutions on tensor cores. A row's depth is its sources' features side by side, gathered 16 bytes at a
// time, with zeros for a missing source. Every output row is summed by one warp, so there is no scatter.
//
// Config, besides the epilogue's and the tile's:
//   kSources for a row, of kFeatures each; kFixedWeights; channel_blocks(args), the steps
//   kWgmma                  whether each four warps multiply together; kWarpColumns is then 1
//   source(args, row, tap)  a row of the data, or -1
//   features(args, source)
#pragma once

#include "cuda/mma_tile.cuh"
#include "cuda/wgmma.cuh"

namespace ingot {

template <class Config>
class GemmSparse {
 public:
  using Args = typename Config::Args;

  INGOT_INLINE static void run(const Args& args, int block) {
    extern __shared__ __align__(1024) u8 shared[];
    const Tile tile(args, shared_address(shared), block);
    const int steps = Config::channel_blocks(args);
    if constexpr (!Config::kFixedWeights) await_earlier_kernels();
    for (int step = 0; step < least(steps, kStages - 1); ++step) tile.copy_weights(step, step);
    if constexpr (Config::kFixedWeights) await_earlier_kernels();
    Sources first[kStages - 1];
    INGOT_LANES(kStages - 1) first[lane] = sources_of(tile, lane);
    // Sources are loaded a step before the copies that need them, which would otherwise wait for the L2 cache.
    Sources next = sources_of(tile, kStages - 1);
    INGOT_LANES(kStages - 1) {
      if (lane < steps) gather(tile, first[lane], lane, lane);
      mma::commit_copies();
    }

    const int first_row = Config::kWgmma ? team_row() + threadIdx.x / 32 % 4 * 16 : Tile::first_row();
    Drain<Config, Config::kBlocks, Config::kWgmma ? 64 : 16, Config::kColumns> drain(
        args, 0, own_rows(tile.top + first_row), tile.left + Tile::first_column());
    Sums sums{};
    INGOT_ROLLED
    for (int step = 0, stage = 0; step < steps; ++step) {
      mma::await_copies<kStages - 2>();
      if constexpr (Config::kWgmma) wgmma::publish_operands();
      __syncthreads();  // This step's copies have all landed, and no warp still reads the stage before it.
      if constexpr (Config::kWgmma) start_products(tile, sums, stage);
      if (const int ahead = step + kStages - 1; ahead < steps) {
        const int free = stage == 0 ? kStages - 1 : stage - 1;
        tile.copy_weights(ahead, free);
        gather(tile, next, ahead, free);
        next = sources_of(tile, ahead + 1);
      }
      mma::commit_copies();
      if constexpr (Config::kWgmma) {
        wgmma::wait<0>();
        INGOT_LANES(Config::kBlocks) wgmma::pin(sums[lane]);
      } else {
        tile.multiply(sums, stage);
      }
      stage = stage == kStages - 1 ? 0 : stage + 1;
    }
    drain.finish(args, sums);
  }

 private:
  using Tile = MmaTile<Config>;
  using Sums = typename Tile::Sums;
  static constexpr int kStages = Config::kStages;
  static constexpr int kPasses = Tile::kRows / Tile::kRowsPerPass;
  // Of the rows of which a thread copies one piece each.
  using Sources = Vec<i32, kPasses>;

  INGOT_INLINE static int depth_of(int step) { return (step * 8 + threadIdx.x % 8) * Tile::kPiece; }
  INGOT_INLINE static int row_of(int pass) { return pass * Tile::kRowsPerPass + threadIdx.x / 8; }
  // The first row of this thread's four warps.
  INGOT_INLINE static int team_row() { return threadIdx.x / 128 * Config::kBlocks * 64; }

  INGOT_INLINE static Sources sources_of(const Tile& tile, int step) {
    const int tap = quot(depth_of(step), Config::kFeatures);
    Sources sources;
    INGOT_LANES(kPasses) {
      const int row = tile.top + row_of(lane);
      sources[lane] =
          tap < Config::kSources && row < Config::rows(tile.args) ? Config::source(tile.args, row, tap) : -1;
    }
    return sources;
  }

  INGOT_INLINE static void gather(const Tile& tile, const Sources& sources, int step, int stage) {
    const int feature = modulo(depth_of(step), Config::kFeatures);
    INGOT_LANES(kPasses) {
      const auto* from = Config::features(tile.args, most(sources[lane], 0)) + feature;
      mma::copy(tile.at(stage, row_of(lane), threadIdx.x % 8), from, sources[lane] >= 0);
    }
  }

  INGOT_INLINE static void start_products(const Tile& tile, Sums& sums, int stage) {
    const u64 data = wgmma::descriptor(tile.at(stage, team_row(), 0));
    const u64 weights = wgmma::descriptor(tile.at(stage, Tile::kRows, 0));
    INGOT_LANES(Config::kBlocks) wgmma::pin(sums[lane]);
    wgmma::begin();
    INGOT_UNROLL
    for (int k = 0; k < Config::kSlices; ++k) {
      INGOT_LANES(Config::kBlocks) {
        wgmma::multiply<typename Config::Operand>(sums[lane], data + lane * (64 * 128 / 16) + 2 * k, weights + 2 * k,
                                                  1);
      }
    }
    wgmma::commit();
  }
};

}  // namespace ingot
