// A GEMM of up to 16 rows (GEMV), whose time is that of reading its weights. A block takes a few strips of 8 columns,
// and its warps split K. Each warp streams its weights through a ring of its own with cp.async, so the main loop has no
// barrier, and the rings are filled before the wait for earlier kernels. mma.sync does the multiplying, so more rows
// cost nothing. The warps' sums are added in a fixed order.
//
// Config, besides the epilogue's:
//   Operand                  f16, bf16, or f32 for tf32
//   kMostRows                the most that rows(args) can be
//   kWarpsN x kWarpsK        the block's warps; each takes kStrips strips, and every kWarpsK-th step of 128 bytes along
//   K kNumStages, channels(args), channel_tiles(args), weight_columns(args), weight_tile(args, group, step) pixel(args,
//   group, row, tap)  a row of the data, unless that is computed kDataPitch               unless it is 0, each block
//   computes the data itself, into rows that are this many elements
//                            apart. `Prologue` is then a config for rows.cuh, whose `row` takes that memory too.
#pragma once

#include "common/epilogue.h"
#include "cuda/mma.cuh"
#include "cuda/rows.cuh"

namespace ingot {

template <class Config>
class Gemv {
 public:
  using Args = typename Config::Args;

  INGOT_INLINE static void run(const Args& args) {
    extern __shared__ __align__(128) u8 shared[];
    Gemv(args, shared).compute();
  }

 private:
  using T = typename Config::Operand;
  static constexpr int kPiece = 16 / sizeof(T);  // Elements in one copy.
  static constexpr int kStrips = Config::kStrips;
  static constexpr int kWarpsN = Config::kWarpsN;
  static constexpr int kWarpsK = Config::kWarpsK;
  static constexpr int kNumStages = Config::kNumStages;
  static constexpr int kMostRows = Config::kMostRows;
  static constexpr bool kHasPrologue = Config::kDataPitch > 0;
  // A stage has a row of 128 bytes for each column, and then for each row of the data unless that is computed.
  static constexpr int kStageBytes = 128 * (8 * kStrips + (kHasPrologue ? 0 : kMostRows));
  static constexpr int kRingBytes = kNumStages * kStageBytes;

  INGOT_INLINE Gemv(const Args& args, u8* shared) : args_(args), shared_(shared) {}

  INGOT_INLINE static int warp() { return threadIdx.x / 32; }
  INGOT_INLINE static int step_of(int turn) { return turn * kWarpsK + warp() / kWarpsN; }
  INGOT_INLINE bool has(int turn) const { return step_of(turn) < Config::channel_tiles(args_); }
  INGOT_INLINE T* computed_data() const { return reinterpret_cast<T*>(shared_ + kWarpsN * kWarpsK * kRingBytes); }

  // A piece's place is XORed with its row's number, so that the same piece of eight rows lies in different banks.
  INGOT_INLINE u32 at(int stage, int row, int piece) const {
    return shared_address(shared_) + warp() * kRingBytes + stage * kStageBytes + row * 128 + (piece ^ row % 8) * 16;
  }

  INGOT_INLINE void copy_weights(int turn, int stage) const {
    const T* weights = Config::weight_tile(args_, 0, step_of(turn));
    const int first_column = (blockIdx.x * kWarpsN + warp() % kWarpsN) * kStrips * 8;
    const int piece = threadIdx.x % 8;
    INGOT_LANES(2 * kStrips) {
      const int row = 4 * lane + threadIdx.x % 32 / 8;
      const u32 column = first_column + row;
      // This undoes the interleaving of the columns, which ir::Gemm describes.
      const int place = column / 32 * 32 + column / 2 % 4 * 8 + column / 8 % 4 * 2 + column % 2;
      const bool inside = mma::within<8 * kStrips * kWarpsN>(column, Config::weight_columns(args_));
      const T* from = weights + (inside ? place * 8 + piece : 0) * kPiece;
      mma::copy(at(stage, row, piece), from, inside);
    }
  }

  INGOT_INLINE void copy_data(int turn, int stage) const {
    const int piece = threadIdx.x % 8;
    const int channel = (step_of(turn) * 8 + piece) * kPiece;
    const bool inside = mma::within<8 * kPiece>(channel, Config::channels(args_));
    INGOT_LANES((kMostRows + 3) / 4) {
      const int row = 4 * lane + threadIdx.x % 32 / 8;
      if (row < Config::rows(args_))
        mma::copy(at(stage, 8 * kStrips + row, piece), Config::pixel(args_, 0, row, 0) + (inside ? channel : 0),
                  inside);
    }
  }

  INGOT_INLINE void compute_data() const {
    using Prologue = typename Config::Prologue;
    const int rows = Config::rows(args_);
    INGOT_ROLLED
    for (int first = 0; first < rows; first += Prologue::kRows) {
      const int row = first + threadIdx.x / Prologue::kTeam;
      const Team<Prologue> team{static_cast<int>(threadIdx.x % Prologue::kTeam), row < rows};
      Prologue::row(args_, team, least(row, rows - 1), computed_data());
    }
    __syncthreads();
  }

  // Loads 64 bytes of eight rows of the data. A row past the end repeats the last, and its sums are dropped.
  INGOT_INLINE mma::Fragments load_data(int turn, int stage, int first_row, int first_piece) const {
    const int row = least<int>(first_row + threadIdx.x % 8, Config::rows(args_) - 1);
    const int piece = first_piece + threadIdx.x % 32 / 8;
    const u32 address =
        kHasPrologue ? shared_address(computed_data() + row * Config::kDataPitch) + step_of(turn) * 128 + piece * 16
                     : at(stage, 8 * kStrips + row, piece);
    return mma::round_operand<T>(mma::load_fragments(address));
  }

  INGOT_INLINE void multiply(int turn, int stage) {
    INGOT_UNROLL
    for (int piece = 0; piece < 8; piece += 4) {
      const mma::Fragments upper = load_data(turn, stage, 0, piece);
      const mma::Fragments lower = kMostRows > 8 ? load_data(turn, stage, 8, piece) : mma::Fragments{};
      INGOT_LANES(kStrips) {
        const mma::Fragments b = mma::round_operand<T>(
            mma::load_fragments(at(stage, 8 * lane + threadIdx.x % 8, piece + threadIdx.x % 32 / 8)));
        mma::multiply<T>(acc_[lane], {upper[0], lower[0], upper[1], lower[1]}, b[0], b[1]);
        mma::multiply<T>(acc_[lane], {upper[2], lower[2], upper[3], lower[3]}, b[2], b[3]);
      }
    }
  }

  // A warp leaves its sums in its ring.
  INGOT_INLINE f32* sums_of(int warp, int row, int strip) const {
    return reinterpret_cast<f32*>(shared_ + warp * kRingBytes) + (row * kStrips + strip) * 8;
  }

  INGOT_INLINE void compute() {
    for (int stage = 0; stage < kNumStages; ++stage) {
      if (has(stage)) copy_weights(stage, stage);
      if constexpr (kHasPrologue) mma::commit_copies();
    }
    await_earlier_kernels();
    if constexpr (!kHasPrologue) {
      for (int stage = 0; stage < kNumStages; ++stage) {
        if (has(stage)) copy_data(stage, stage);
        mma::commit_copies();
      }
    }

    // In the end each thread finishes at most one strip of one row.
    const int own_row = threadIdx.x / (kWarpsN * kStrips);
    const int own_strip = threadIdx.x % (kWarpsN * kStrips);
    const int own_column = (blockIdx.x * kWarpsN * kStrips + own_strip) * 8;
    const bool finishes = own_row < Config::rows(args_);
    Strip<Config, 8> strip;
    if (finishes) strip.fetch(args_, 0, own_row, own_column);
    if constexpr (kHasPrologue) compute_data();

    INGOT_ROLLED
    for (int turn = 0, stage = 0; has(turn); ++turn, stage = stage == kNumStages - 1 ? 0 : stage + 1) {
      mma::await_copies<kNumStages - 1>();
      __syncwarp();
      multiply(turn, stage);
      __syncwarp();  // No lane still reads the stage.
      if (has(turn + kNumStages)) {
        copy_weights(turn + kNumStages, stage);
        if constexpr (!kHasPrologue) copy_data(turn + kNumStages, stage);
      }
      mma::commit_copies();
    }

    INGOT_UNROLL
    for (int half = 0; half < (kMostRows + 7) / 8; ++half) {
      INGOT_LANES(kStrips) {
        store(sums_of(warp(), threadIdx.x % 32 / 4 + 8 * half, lane) + threadIdx.x % 4 * 2,
              Vec<f32, 2>{acc_[lane][2 * half], acc_[lane][2 * half + 1]});
      }
    }
    __syncthreads();
    if (!finishes) return;
    Vec<f32, 8> sums{};
    INGOT_UNROLL
    for (int k = 0; k < kWarpsK; ++k) {
      const Vec<f32, 8> part = load<8>(sums_of(k * kWarpsN + own_strip / kStrips, own_row, own_strip % kStrips));
      INGOT_LANES(8) sums[lane] += part[lane];
    }
    strip.finish(args_, 0, own_row, own_column, sums);
  }

  const Args& args_;
  u8* shared_;
  f32 acc_[kStrips][4] = {};
};

}  // namespace ingot
