// Stream compaction of keys, with warp ballots. A block takes one row of keys. It adds up the earlier rows' counts for
// itself, which is faster than a separate kernel that scans them.
//
// Config: kWidth, the keys in a row; kThreads in a block; keys(args), counts(args) and result(args); and
// capacity(args), the result's length.
#pragma once

#include "cuda/base.cuh"

namespace ingot {

template <class Config>
INGOT_INLINE void compact(const typename Config::Args& args, int row) {
  constexpr int kWarps = Config::kThreads / 32;
  constexpr int kRounds = Config::kWidth / Config::kThreads;
  __shared__ int earlier_rows[kWarps];
  __shared__ int own[kWarps];
  const int warp = threadIdx.x / 32;
  const int member = threadIdx.x % 32;
  await_earlier_kernels();

  // Each warp takes a contiguous run of keys, 32 in each round.
  const i64* from = Config::keys(args) + static_cast<i64>(row) * Config::kWidth + warp * kRounds * 32 + member;
  i64 keys[kRounds];
  INGOT_LANES(kRounds) keys[lane] = from[lane * 32];
  int earlier = 0;
  for (int other = threadIdx.x; other < row; other += Config::kThreads) earlier += Config::counts(args)[other];
  INGOT_LANES(5) earlier += exchange(earlier, 1 << lane);

  int places[kRounds];
  int count = 0;
  INGOT_LANES(kRounds) {
    const u32 present = __ballot_sync(~0U, keys[lane] >= 0);
    places[lane] = count + __popc(present & ((1U << member) - 1));
    count += __popc(present);
  }
  __syncthreads();  // No warp is still reading the counts of this block's previous row.
  if (member == 0) {
    earlier_rows[warp] = earlier;
    own[warp] = count;
  }
  __syncthreads();
  int first = 0;
  INGOT_LANES(kWarps) first += earlier_rows[lane] + (lane < warp ? own[lane] : 0);
  INGOT_LANES(kRounds) {
    const int place = first + places[lane];
    if (keys[lane] >= 0 && place < Config::capacity(args)) Config::result(args)[place] = keys[lane];
  }
}

}  // namespace ingot
