// Hands a kernel's sums to the generated epilogue, which applies the fused operations and stores the results.
//
// Config: kLanes, how many neighbouring columns the epilogue takes at once (it divides the number of columns);
// rows(args) and columns(args); fetch(args, group, row, chunk), which only loads;
// finish(args, fetched, group, row, chunk, sums, peak); and check_row(args, peak, sum), which reports an overflow from
// the `peak` that calls of `finish` have tracked for one row, given one of its sums (see range_checks.h).
// A chunk is a column divided by kLanes.
// Loads come apart from stores because the compiler, fearing aliases, would never move one above the other.
#pragma once

#include "common/ops.h"

namespace ingot {

// kWidth neighbouring columns of one row, which may lie partly or wholly outside the result.
template <class Config, int kWidth>
struct Strip {
  using Args = typename Config::Args;
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kChunks = kWidth / kLanes;

  typename Config::Fetched fetched[kChunks];

  // Clamps rather than branches, so that the loads of many strips are in flight together.
  INGOT_INLINE void fetch(const Args& args, int group, int row, int column) {
    const int last_chunk = Config::columns(args) / kLanes - 1;
    row = least<int>(row, Config::rows(args) - 1);
    INGOT_UNROLL
    for (int i = 0; i < kChunks; ++i) {
      fetched[i] = Config::fetch(args, group, row, least<int>(quot(column, kLanes) + i, last_chunk));
    }
  }

  // For one of several strips of a row. The caller ends with Config::check_row.
  INGOT_INLINE void finish(const Args& args, int group, int row, int column, const Vec<f32, kWidth>& sums,
                           u32& peak) const {
    INGOT_UNROLL
    for (int i = 0; i < kChunks; ++i) {
      Vec<f32, kLanes> part;
      INGOT_LANES(kLanes) part[lane] = sums[i * kLanes + lane];
      if (row < Config::rows(args) && column + i * kLanes < Config::columns(args)) {
        Config::finish(args, fetched[i], group, row, quot(column, kLanes) + i, part, peak);
      }
    }
  }

  INGOT_INLINE void finish(const Args& args, int group, int row, int column, const Vec<f32, kWidth>& sums) const {
    u32 peak = 0;
    finish(args, group, row, column, sums, peak);
    Config::check_row(args, peak, sums[0]);
  }
};

}  // namespace ingot
