// Matrix products and convolutions in true fp32, without tensor cores.
//
// Config, besides the epilogue's:
//   kThreadRows x kThreadColumns   the threads that cover a tile, each with kRowsEach rows of kQuads x 4 sums
//   kShares                        so many such teams share the depth, for a product with too few tiles to fill the GPU
//   kDepth, kStages                of the ring in shared memory
//   kFixedWeights, kTaps, channels(args) (a multiple of 4), weight_columns(args), pixel(args, group, row, tap)
//   weight_block(args, group, k)   the weights of all columns at one depth
#pragma once

#include "common/epilogue.h"
#include "cuda/mma.cuh"

namespace ingot {

template <class Config>
class GemmFma {
 public:
  using Args = typename Config::Args;

  INGOT_INLINE static void run(const Args& args, int block) {
    extern __shared__ __align__(128) f32 shared[];
    GemmFma(args, shared, block).compute();
  }

 private:
  using Quad = Vec<f32, 4>;
  static constexpr int kThreadRows = Config::kThreadRows;
  static constexpr int kThreadColumns = Config::kThreadColumns;
  static constexpr int kRowsEach = Config::kRowsEach;
  static constexpr int kQuads = Config::kQuads;
  static constexpr int kShares = Config::kShares;
  static constexpr int kDepth = Config::kDepth;
  static constexpr int kStages = Config::kStages;
  static constexpr int kTeam = kThreadRows * kThreadColumns;
  static constexpr int kThreads = kTeam * kShares;
  static constexpr int kRows = kThreadRows * kRowsEach;
  static constexpr int kColumns = kThreadColumns * kQuads * 4;
  // A stage is the data's rows and then the weights' depths. The padding puts neighbouring rows in different banks.
  static constexpr int kPitch = kDepth + 4;
  static constexpr int kStage = kRows * kPitch + kDepth * kColumns;
  using Sums = Quad[kRowsEach][kQuads];
  static_assert(kRows * kDepth % (4 * kThreads) == 0 && kColumns * kDepth % (4 * kThreads) == 0);
  static_assert(kDepth % (4 * kShares) == 0);

  INGOT_INLINE GemmFma(const Args& args, f32* shared, int block) : args_(args), shared_(shared) {
    const int column_tiles = quot(Config::columns(args) + kColumns - 1, kColumns);
    const int row_tiles = quot(Config::rows(args) + kRows - 1, kRows);
    const int line = quot(block, column_tiles);
    group_ = quot(line, row_tiles);
    row_ = (line - group_ * row_tiles) * kRows;
    column_ = (block - line * column_tiles) * kColumns;
  }

  // A warp covers four rows by eight quads. Each four lanes make a square, so that they want only two addresses of
  // either operand, which shared memory serves at twice the rate.
  static constexpr int kAcross = kThreadColumns < 8 ? kThreadColumns : 8;
  INGOT_INLINE static int y() { return threadIdx.x / (2 * kAcross) % (kThreadRows / 2) * 2 + threadIdx.x % 2; }
  INGOT_INLINE static int x() {
    return threadIdx.x % kTeam / (kAcross * kThreadRows) * kAcross + threadIdx.x / 2 % kAcross;
  }
  INGOT_INLINE static int share() { return kShares > 1 ? threadIdx.x / kTeam : 0; }

  INGOT_INLINE int depth() const { return Config::kTaps * Config::channels(args_); }

  INGOT_INLINE void copy_data(int step, int stage) const {
    const int k = step * kDepth + threadIdx.x % (kDepth / 4) * 4;
    const int tap = Config::kTaps == 1 ? 0 : quot(k, Config::channels(args_));
    const int channel = k - tap * Config::channels(args_);
    const u32 to = shared_address(shared_) + 4 * (stage * kStage + threadIdx.x % (kDepth / 4) * 4);
    INGOT_UNROLL
    for (int first = 0; first < kRows; first += 4 * kThreads / kDepth) {
      const int row = first + threadIdx.x / (kDepth / 4);
      const f32* pixel = Config::pixel(args_, group_, least<int>(row_ + row, Config::rows(args_) - 1), tap);
      const bool inside =
          pixel != nullptr && mma::within<kDepth>(k, depth()) && mma::within<kRows>(row_ + row, Config::rows(args_));
      mma::copy(to + 4 * row * kPitch, inside ? pixel + channel : Config::weight_block(args_, 0, 0), inside);
    }
  }

  INGOT_INLINE void copy_weights(int step, int stage) const {
    const u32 to = shared_address(shared_) + 4 * (stage * kStage + kRows * kPitch);
    INGOT_UNROLL
    for (int first = 0; first < kDepth * kColumns; first += 4 * kThreads) {
      const u32 at = first + 4 * threadIdx.x;
      const int column = column_ + at % kColumns;
      const int k = step * kDepth + at / kColumns;
      const bool inside =
          mma::within<kDepth>(k, depth()) && mma::within<kColumns>(column, Config::weight_columns(args_));
      mma::copy(to + 4 * at, Config::weight_block(args_, group_, inside ? k : 0) + (inside ? column : 0), inside);
    }
  }

  INGOT_INLINE void multiply(Sums& sums, int stage) const {
    const f32* data = shared_ + stage * kStage + y() * kPitch + share() * 4;
    const f32* weights = shared_ + stage * kStage + kRows * kPitch + share() * 4 * kColumns + x() * 4;
    INGOT_UNROLL
    for (int first = 0; first < kDepth; first += 4 * kShares) {
      Quad a[kRowsEach];
      INGOT_UNROLL
      for (int i = 0; i < kRowsEach; ++i) a[i] = load<4>(data + i * kThreadRows * kPitch + first);
      INGOT_UNROLL
      for (int k = 0; k < 4; ++k) {
        Quad b[kQuads];
        INGOT_UNROLL
        for (int j = 0; j < kQuads; ++j) b[j] = load<4>(weights + (first + k) * kColumns + j * kThreadColumns * 4);
        // Down one column and up the next, so that each product shares a register with the one before it.
        INGOT_UNROLL
        for (int j = 0; j < 4 * kQuads; ++j) {
          INGOT_LANES(kRowsEach) {
            const int i = j % 2 == 0 ? lane : kRowsEach - 1 - lane;
            sums[i][j / 4][j % 4] += a[i][k] * b[j / 4][j % 4];
          }
        }
      }
    }
  }

  INGOT_INLINE void finish_alone(const Sums& sums) const {
    INGOT_UNROLL
    for (int i = 0; i < kRowsEach; ++i) {
      const int row = row_ + i * kThreadRows + y();
      const auto column = [&](int j) { return column_ + (j * kThreadColumns + x()) * 4; };
      Strip<Config, 4> strips[kQuads];
      INGOT_UNROLL
      for (int j = 0; j < kQuads; ++j) strips[j].fetch(args_, group_, row, column(j));
      INGOT_UNROLL
      for (int j = 0; j < kQuads; ++j) strips[j].finish(args_, group_, row, column(j), sums[i][j]);
    }
  }

  // The teams' tiles take the place of the stages, and are added in order.
  INGOT_INLINE void finish_together(const Sums& sums) const {
    __syncthreads();  // No warp still reads a stage.
    INGOT_UNROLL
    for (int i = 0; i < kRowsEach * kQuads; ++i) {
      const int row = share() * kRows + i / kQuads * kThreadRows + y();
      store(shared_ + row * kColumns + (i % kQuads * kThreadColumns + x()) * 4, sums[i / kQuads][i % kQuads]);
    }
    __syncthreads();
    INGOT_ROLLED
    for (int at = threadIdx.x * 4; at < kRows * kColumns; at += kThreads * 4) {
      Strip<Config, 4> strip;
      strip.fetch(args_, group_, row_ + at / kColumns, column_ + at % kColumns);
      Quad total{};
      INGOT_UNROLL
      for (int part = 0; part < kShares; ++part) {
        const Quad sum = load<4>(shared_ + part * kRows * kColumns + at);
        INGOT_LANES(4) total[lane] += sum[lane];
      }
      strip.finish(args_, group_, row_ + at / kColumns, column_ + at % kColumns, total);
    }
  }

  INGOT_INLINE void compute() const {
    const int steps = quot(depth() + kDepth - 1, kDepth);
    if constexpr (!Config::kFixedWeights) await_earlier_kernels();
    for (int step = 0; step < least(steps, kStages - 1); ++step) copy_weights(step, step);
    if constexpr (Config::kFixedWeights) await_earlier_kernels();
    for (int step = 0; step < kStages - 1; ++step) {
      if (step < steps) copy_data(step, step);
      mma::commit_copies();
    }

    Sums sums{};
    INGOT_ROLLED
    for (int step = 0, stage = 0; step < steps; ++step) {
      mma::await_copies<kStages - 2>();
      __syncthreads();  // This step's copies have all landed, and no warp still reads the stage before it.
      if (const int ahead = step + kStages - 1; ahead < steps) {
        const int free = stage == 0 ? kStages - 1 : stage - 1;
        copy_weights(ahead, free);
        copy_data(ahead, free);
      }
      mma::commit_copies();
      multiply(sums, stage);
      stage = stage == kStages - 1 ? 0 : stage + 1;
    }
    if constexpr (kShares > 1) {
      finish_together(sums);
    } else {
      finish_alone(sums);
    }
  }

  const Args& args_;
  f32* shared_;
  int group_;
  int row_;
  int column_;
};

}  // namespace ingot
