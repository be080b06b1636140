// What the attention kernels share.
//
// Config, besides the epilogue's (where a group is one query head of one batch item):
//   Operand, kHeadDim, kValueDim               on a GPU they have 16 bits, and are multiples of 8
//   kScale, kCap, kCausal                      as in ir::Attention
//   queries(args), keys(args), sharing(args)   the last is the number of query heads that share a key head
//   query, key and value(args, group, row)     each gives a row's first element
//   kBiasLanes, bias(args, group, row, chunk)  kBiasLanes is 0 without a bias, and otherwise 1 or 2
//   kBounded, bounds(args, group, row)         the keys that the bias leaves visible to a query
#pragma once

#include "common/epilogue.h"

namespace ingot {

INGOT_INLINE f32 minus_infinity() { return bit_cast<f32>(0xff800000U); }

// The keys [first, end). An empty range has `first` past the last key and `end` at 0 or less, so it adds nothing to a
// hull.
struct KeyRange {
  int first;
  int end;
  bool biased;  // If this is false, the bias is zero all over the range and needn't be read.

  INGOT_INLINE bool covers(int key, int count = 1) const { return key >= first && key + count <= end; }
};

INGOT_INLINE KeyRange hull(KeyRange a, KeyRange b) {
  return {least(a.first, b.first), most(a.end, b.end), a.biased || b.biased};
}

template <class Config>
INGOT_INLINE KeyRange visible_keys(const typename Config::Args& args, int group, int query) {
  KeyRange range{0, Config::keys(args), Config::kBiasLanes > 0};
  if constexpr (Config::kBounded) range = Config::bounds(args, group, query);
  if constexpr (Config::kCausal) range.end = least(range.end, query + 1);
  return range;
}

// Takes a product of a query and a key to its score before the bias.
template <class Config, class Tanh>
INGOT_INLINE f32 scaled_score(f32 product, Tanh tanh) {
  if constexpr (Config::kCap == 0) {
    return product * Config::kScale;
  } else {
    return Config::kCap * tanh(product * (Config::kScale / Config::kCap));
  }
}

// A kernel reads a key head once for all the query heads that share it, by taking their queries as the rows of one
// matrix. The heads alternate fastest, so that the rows of a tile see about the same keys.
template <class Config>
struct SharedQuery {
  // A row past the end repeats the last.
  INGOT_INLINE SharedQuery(const typename Config::Args& args, int key_head, int row) {
    const int sharing = Config::sharing(args);
    row = least(row, count(args) - 1);
    query = quot(row, sharing);
    group = key_head * sharing + row - query * sharing;
  }

  INGOT_INLINE static int count(const typename Config::Args& args) {
    return Config::sharing(args) * Config::queries(args);
  }

  int group;
  int query;
};

}  // namespace ingot
