// A GEMM of up to 16 rows (GEMV), whose time is that of reading its weights. A block takes a few strips of 8 columns,
// and its warps split K. Each warp streams its weights through a ring of its own, so the main loop has no barrier, and
// the rings are filled before the wait for earlier kernels. mma.sync does the multiplying, so more rows cost nothing.
// The warps' sums are added in a fixed order.
//
// A strip is 8 columns that lie together in the weights. Those are interleaved (see ir::Gemm), so in the result it is
// four pairs of columns, and the epilogue takes a pair at a time.
//
// Config, besides the epilogue's:
//   Operand            f16, bf16, or f32 for tf32
//   kMostRows          the most that rows(args) can be
//   kWarpsN x kWarpsK  the block's warps; each takes kStrips strips, and every kWarpsK-th step of 128 bytes along K
//   kBulk              the weights come by TMA's bulk copies, and not by cp.async
//   kNumStages, channels(args), channel_tiles(args), weight_columns(args), weight_tile(args, group, step)
//   pixel(args, group, row, tap)  a row of the data, unless that is computed
//   kDataPitch         unless it is 0, each block computes the data itself, into rows that are this many elements
//                      apart. `Prologue` is then a config for rows.cuh, whose `row` takes that memory too.
#pragma once

#include "common/epilogue.h"
#include "cuda/hopper.cuh"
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
  static constexpr int kPiece = 16 / sizeof(T);  // Elements in 16 bytes.
  static constexpr int kStrips = Config::kStrips;
  static constexpr int kWarpsN = Config::kWarpsN;
  static constexpr int kWarpsK = Config::kWarpsK;
  static constexpr int kWarps = kWarpsN * kWarpsK;
  static constexpr int kNumStages = Config::kNumStages;
  static constexpr int kMostRows = Config::kMostRows;
  static constexpr int kRowTiles = (kMostRows + 7) / 8;
  static constexpr bool kHasPrologue = Config::kDataPitch > 0;
  // A stage has a row of 128 bytes for each column, and then for each row of the data unless that is computed.
  static constexpr int kStripBytes = 8 * 128;
  static constexpr int kStageBytes = kStrips * kStripBytes + (kHasPrologue ? 0 : kMostRows * 128);
  static constexpr int kRingBytes = kNumStages * kStageBytes;
  // Shared memory holds the rings, the computed data, and a barrier for each stage.
  static constexpr int kBarriersAt = kWarps * kRingBytes + kMostRows * Config::kDataPitch * sizeof(T);
  static constexpr int kPairs = 4 * kStrips * kWarpsN;                            // In one row of the block's result.
  static constexpr int kOwnPairs = (kMostRows * kPairs - 1) / (32 * kWarps) + 1;  // That one thread finishes.

  // The shuffles keep two values in registers that the compiler would work out again after the wait.
  INGOT_INLINE Gemv(const Args& args, u8* shared)
      : args_(args),
        shared_(shared),
        base_(__shfl_sync(~0U, shared_address(shared), 0)),
        warp_(__shfl_sync(~0U, threadIdx.x / 32, 0)) {
    // Strips past the end are not copied, and their sums are dropped.
    const int strips = Config::weight_columns(args) / 8;
    const int first = least<int>((blockIdx.x * kWarpsN + warp_ % kWarpsN) * kStrips, strips - 1);
    weight_bytes_ = (strips % (kStrips * kWarpsN) == 0 ? kStrips : least(kStrips, strips - first)) * kStripBytes;
    first_weight_ = first * (kStripBytes / sizeof(T));
  }

  INGOT_INLINE int step_of(int turn) const { return turn * kWarpsK + warp_ / kWarpsN; }
  INGOT_INLINE bool has(int turn) const {
    const int steps = Config::channel_tiles(args_);
    return steps % kWarpsK == 0 ? turn < steps / kWarpsK : step_of(turn) < steps;
  }
  INGOT_INLINE u32 stage_at(int stage) const { return base_ + warp_ * kRingBytes + stage * kStageBytes; }
  INGOT_INLINE Barrier barrier(int stage) const { return {base_ + kBarriersAt + (warp_ * kNumStages + stage) * 8}; }

  INGOT_INLINE void copy_weights(int turn, int stage) const {
    const T* weights = Config::weight_tile(args_, 0, step_of(turn)) + first_weight_;
    if constexpr (Config::kBulk) {
      if (!elect_one()) return;
      barrier(stage).arrive_expecting(weight_bytes_);
      tma::load_bytes(stage_at(stage), weights, weight_bytes_, barrier(stage));
    } else {
      INGOT_LANES(2 * kStrips) {
        const int piece = 32 * lane + threadIdx.x % 32;
        if (piece * 16 < weight_bytes_) mma::copy(stage_at(stage) + piece * 16, weights + piece * kPiece, true);
      }
    }
  }

  // Odd rows have their halves swapped, so that the same half of two rows lies in different banks.
  INGOT_INLINE static u32 data_offset(u32 row, u32 piece) {
    return kStrips * kStripBytes + row * 128 + (piece ^ row % 2 * 4) * 16;
  }

  INGOT_INLINE void copy_data(int turn, int stage) const {
    const int channel = (step_of(turn) * 8 + threadIdx.x % 8) * kPiece;
    const bool inside = mma::within<8 * kPiece>(channel, Config::channels(args_));
    INGOT_LANES((kMostRows + 3) / 4) {
      const int row = 4 * lane + threadIdx.x % 32 / 8;
      if (row < Config::rows(args_)) {
        mma::copy(stage_at(stage) + data_offset(row, threadIdx.x % 8),
                  Config::pixel(args_, 0, row, 0) + (inside ? channel : 0), inside);
      }
    }
  }

  INGOT_INLINE void compute_data() const {
    using Prologue = typename Config::Prologue;
    const int rows = Config::rows(args_);
    INGOT_ROLLED
    for (int first = 0; first < rows; first += Prologue::kRows) {
      const int row = first + threadIdx.x / Prologue::kTeam;
      const Team<Prologue> team{static_cast<int>(threadIdx.x % Prologue::kTeam), row < rows};
      Prologue::row(args_, team, least(row, rows - 1), reinterpret_cast<T*>(shared_ + kWarps * kRingBytes));
    }
    __syncthreads();
  }

  // A lane takes 16 neighbouring bytes along K for two MMAs. That isn't the order that the instruction names, but the
  // weights and the data agree on it.
  INGOT_INLINE static mma::Fragments load_piece(u32 address) {
    return mma::round_operand<T>(bit_cast<mma::Fragments>(load_shared(address)));
  }

  // A row past the end repeats the last, and its sums are dropped.
  INGOT_INLINE mma::Fragments load_data(int turn, int stage, int tile, int half) const {
    if (tile == kRowTiles) return {};
    const u32 row = least<int>(8 * tile + threadIdx.x % 32 / 4, Config::rows(args_) - 1);
    const u32 piece = 4 * half + threadIdx.x % 4;
    return load_piece(kHasPrologue ? base_ + kWarps * kRingBytes + row * Config::kDataPitch * sizeof(T) +
                                         step_of(turn) * 128 + piece * 16
                                   : stage_at(stage) + data_offset(row, piece));
  }

  INGOT_INLINE void multiply(int turn, int stage) {
    mma::Fragments upper[2];
    mma::Fragments lower[2];
    INGOT_LANES(2) upper[lane] = load_data(turn, stage, 0, lane);
    INGOT_LANES(2) lower[lane] = load_data(turn, stage, 1, lane);
    // A bulk copy can't swizzle, so the lanes of odd columns load their second half first, from the other banks.
    const bool odd = threadIdx.x / 4 % 2;
    const u32 own = stage_at(stage) + threadIdx.x % 32 / 4 * 128 + threadIdx.x % 4 * 16;
    INGOT_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) {
      const mma::Fragments loaded[2] = {load_piece(own + strip * kStripBytes + (odd ? 64 : 0)),
                                        load_piece(own + strip * kStripBytes + (odd ? 0 : 64))};
      INGOT_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int half = i / 2;
        const int word = i % 2 * 2;
        const auto weights = [&](int at) { return odd ? loaded[1 - half][at] : loaded[half][at]; };
        mma::multiply<T>(acc_[strip],
                         {upper[half][word], lower[half][word], upper[half][word + 1], lower[half][word + 1]},
                         weights(word), weights(word + 1));
      }
    }
  }

  // A warp leaves its sums in its ring.
  INGOT_INLINE f32* sums_of(int warp, int row, int pair) const {
    return reinterpret_cast<f32*>(shared_ + warp * kRingBytes) + (row * 4 * kStrips + pair) * 2;
  }

  // The pair of the block's result that a thread finishes in its `i`-th turn.
  struct Pair {
    INGOT_INLINE explicit Pair(int i) {
      const u32 item = i * 32 * kWarps + threadIdx.x;
      row = item / kPairs;
      number = item % kPairs;
      const u32 strip = blockIdx.x * kStrips * kWarpsN + number / 4;
      column = strip / 4 * 32 + number % 4 * 8 + strip % 4 * 2;
    }
    int row;
    int number;
    int column;
  };

  INGOT_INLINE void finish(const Pair& pair, const Strip<Config, 2>& strip) const {
    if (pair.row >= Config::rows(args_)) return;
    Vec<f32, 2> sums{};
    INGOT_UNROLL
    for (int k = 0; k < kWarpsK; ++k) {
      const Vec<f32, 2> part =
          load<2>(sums_of(k * kWarpsN + pair.number / (4 * kStrips), pair.row, pair.number % (4 * kStrips)));
      INGOT_LANES(2) sums[lane] += part[lane];
    }
    strip.finish(args_, 0, pair.row, pair.column, sums);
  }

  INGOT_INLINE void compute() {
    if constexpr (Config::kBulk) {
      if (threadIdx.x % 32 < kNumStages) barrier(threadIdx.x % 32).init(1);
      Barrier::publish_inits();
      __syncwarp();
    }
    INGOT_ROLLED
    for (int stage = 0; stage < kNumStages; ++stage) {
      if (has(stage)) copy_weights(stage, stage);
      if constexpr (kHasPrologue && !Config::kBulk) mma::commit_copies();
    }
    await_earlier_kernels();
    if constexpr (!kHasPrologue) {
      INGOT_UNROLL
      for (int stage = 0; stage < kNumStages; ++stage) {
        if (has(stage)) copy_data(stage, stage);
        mma::commit_copies();
      }
    }
    Strip<Config, 2> strips[kOwnPairs];
    INGOT_LANES(kOwnPairs) {
      if (Pair(lane).row < Config::rows(args_)) strips[lane].fetch(args_, 0, Pair(lane).row, Pair(lane).column);
    }
    if constexpr (kHasPrologue) compute_data();

    constexpr bool kAsync = !kHasPrologue || !Config::kBulk;  // Whether anything comes by cp.async.
    INGOT_ROLLED
    for (int turn = 0, stage = 0, parity = 0; has(turn); ++turn) {
      if constexpr (kAsync) mma::await_copies<kNumStages - 1>();
      if constexpr (Config::kBulk) barrier(stage).wait(parity);
      __syncwarp();
      multiply(turn, stage);
      __syncwarp();  // No lane still reads the stage.
      if (has(turn + kNumStages)) {
        copy_weights(turn + kNumStages, stage);
        if constexpr (!kHasPrologue) copy_data(turn + kNumStages, stage);
      }
      if constexpr (kAsync) mma::commit_copies();
      if (++stage == kNumStages) {
        stage = 0;
        parity ^= 1;
      }
    }

    INGOT_UNROLL
    for (int tile = 0; tile < kRowTiles; ++tile) {
      INGOT_LANES(kStrips) {
        store(sums_of(warp_, threadIdx.x % 32 / 4 + 8 * tile, 4 * lane + threadIdx.x % 4),
              Vec<f32, 2>{acc_[lane][2 * tile], acc_[lane][2 * tile + 1]});
      }
    }
    __syncthreads();
    INGOT_LANES(kOwnPairs) finish(Pair(lane), strips[lane]);
  }

  const Args& args_;
  u8* shared_;
  u32 base_;  // The address of shared_.
  int warp_;
  int weight_bytes_;  // Of this warp, in one step.
  int first_weight_;
  f32 acc_[kStrips][4] = {};
};

}  // namespace ingot
