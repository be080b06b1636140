// Elementwise kernels and row reductions. A team of threads shares each row, and combines its members' partial results
// with warp shuffles, and then through shared memory if it spans several warps.
//
// Config:
//   kTeam, kRows  the threads for a row, and the rows in a block; both are powers of two
//   kRowsFastest  neighbouring threads take neighbouring rows, and not neighbouring parts of one row
//   kBackwards    the first block takes the last rows
//   kShort        the next kernel may start at once (PDL)
//   rows(args), row(args, team, row)
#pragma once

#include "cuda/base.cuh"

namespace ingot {

template <class Config>
struct Team {
  static constexpr int kThreads = Config::kTeam * Config::kRows;
  // The distance between members, in threads.
  static constexpr int kStride = Config::kRowsFastest ? Config::kRows : 1;
  static constexpr int kSpan = kStride * Config::kTeam;

  int member;
  bool active;  // False for a team past the last row, which still takes part in barriers but stores nothing.

  // An all-reduce. Every member gets the same result, because the order of combining is fixed.
  template <class T, int kCount, class Combine>
  INGOT_INLINE void reduce(Vec<T, kCount>& values, Combine combine) const {
    INGOT_UNROLL
    for (int mask = kStride; mask < (kSpan < 32 ? kSpan : 32); mask *= 2) {
      INGOT_LANES(kCount) values[lane] = combine(values[lane], exchange(values[lane], mask));
    }
    if constexpr (kSpan > 32 && Config::kTeam > 1) {
      constexpr int kStep = kStride > 32 ? kStride : 32;
      __shared__ T partial[kCount][kThreads];
      __syncthreads();  // An earlier reduction may still be reading `partial`.
      INGOT_LANES(kCount) partial[lane][threadIdx.x] = values[lane];
      __syncthreads();
      const int first = threadIdx.x / kSpan * kSpan + threadIdx.x % kStride;
      INGOT_LANES(kCount) {
        values[lane] = partial[lane][first];
        INGOT_UNROLL
        for (int other = kStep; other < kSpan; other += kStep) {
          values[lane] = combine(values[lane], partial[lane][first + other]);
        }
      }
    }
  }
};

template <class Config>
INGOT_INLINE void rows(const typename Config::Args& args, int block) {
  using Index = typename Config::Index;
  const int slot = Config::kRowsFastest ? threadIdx.x % Config::kRows : threadIdx.x / Config::kTeam;
  const int member = Config::kRowsFastest ? threadIdx.x / Config::kRows : threadIdx.x % Config::kTeam;
  const Index row = static_cast<Index>(Config::kBackwards ? gridDim.x - 1 - block : block) * Config::kRows + slot;
  const Index count = Config::rows(args);
  if constexpr (Config::kShort) let_next_kernel_start();
  await_earlier_kernels();
  if constexpr (Config::kTeam == 1) {
    if (row < count) Config::row(args, Team<Config>{0, true}, row);
  } else {
    Config::row(args, Team<Config>{member, row < count}, least<Index>(row, count - 1));
  }
}

}  // namespace ingot
