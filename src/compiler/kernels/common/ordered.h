// Binary search and merge-path merging, each by one thread. Elements come from functors, so that their loads can be
// fused.
#pragma once

#include "common/ops.h"

namespace ingot {

// Returns the first place in [low, high) where `holds` is false, or `high`. It must be false from there on.
template <class Index, class Holds>
INGOT_INLINE Index first_failing(Index low, Index high, Holds holds) {
  while (low < high) {
    const Index middle = low + (high - low) / 2;
    const bool beyond = holds(middle);
    low = beyond ? middle + 1 : low;
    high = beyond ? high : middle;
  }
  return low;
}

// Applies the updates whose index is `target`, in order. With kOverwrites, all but the last may be left out.
template <bool kSorted, bool kOverwrites, class Index, class IndexOf, class Apply>
INGOT_INLINE void apply_updates(Index count, Index target, IndexOf index_of, Apply apply) {
  if constexpr (!kSorted) {
    for (Index update = 0; update < count; ++update) {
      if (index_of(update) == target) apply(update);
    }
  } else if constexpr (kOverwrites) {
    const Index end = first_failing<Index>(0, count, [&](Index update) { return index_of(update) <= target; });
    if (end > 0 && index_of(end - 1) == target) apply(end - 1);
  } else {
    Index update = first_failing<Index>(0, count, [&](Index other) { return index_of(other) < target; });
    for (; update < count && index_of(update) == target; ++update) apply(update);
  }
}

// NaN is the greatest value.
template <bool kDescending, class T>
INGOT_INLINE bool precedes(T a, T b) {
  if constexpr (kDescending) return precedes<false>(b, a);
  return (a < b) | ((a == a) & (b != b));
}

// Emits the places [first, end) of the stable merge of two runs, side 0 and side 1, of `width` positions each.
template <bool kDescending, class Index, class PositionAt, class KeyOf, class Emit>
INGOT_INLINE void merge_runs(Index width, Index first, Index end, PositionAt position_at, KeyOf key_of, Emit emit) {
  // Search the merge path for how many of the places before `first` the left run fills.
  Index left = first_failing<Index>(most<Index>(0, first - width), least(first, width), [&](Index taken) {
    return !precedes<kDescending>(key_of(position_at(1, first - 1 - taken)), key_of(position_at(0, taken)));
  });
  Index right = first - left;
  // A run that has ended repeats its last element, which is never taken.
  const auto head = [&](Index side, Index taken) { return position_at(side, least<Index>(taken, width - 1)); };
  i32 left_position = head(0, left);
  i32 right_position = head(1, right);
  auto left_key = key_of(left_position);
  auto right_key = key_of(right_position);
  for (Index place = first; place < end; ++place) {
    const bool from_right = (left == width) | ((right < width) & precedes<kDescending>(right_key, left_key));
    emit(place, from_right ? right_position : left_position);
    left += !from_right;
    right += from_right;
    const i32 position = head(from_right, from_right ? right : left);
    const auto key = key_of(position);
    left_position = from_right ? left_position : position;
    left_key = from_right ? left_key : key;
    right_position = from_right ? position : right_position;
    right_key = from_right ? key : right_key;
  }
}

}  // namespace ingot
