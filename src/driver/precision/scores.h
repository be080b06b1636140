// How close one tensor is to another.
#pragma once

#include <cstdint>
#include <optional>

#include "base/tensor.h"

namespace ingot {

struct ScoreOptions {
  bool remove_outliers = false;  // Drops the MAPE terms more than 1.5 interquartile ranges outside the quartiles.
  // By default k is 5 for 2-D tensors wider than 100, and other tensors get no such score.
  std::optional<int> top_k;
};

struct TopK {
  int k = 0;             // At most the size of the last axis.
  double agreement = 0;  // The share of the reference's k largest, along the last axis, that are also the other's.
};

// Top-K agreement as the limits judge it. Unlike `TopK` it allows for near ties, so it also means something for outputs
// that are not class scores.
struct Ranking {
  int k = 0;
  int64_t rows = 0;
  // The sum, over the rows, of the share of the other's k largest elements that the reference has near its top.
  double agreeing = 0;

  double agreement() const { return rows == 0 ? 1 : agreeing / static_cast<double>(rows); }
  void include(const Ranking& other);
};

// None of these is ever NaN. Positions where either side isn't finite count only towards `non_finite`.
struct Scores {
  double mape_percent = 0;  // Where the reference is 0, a term is 0 if the other is too, else 100.
  double mse = 0;
  double max_difference = 0;
  double cosine = 1;          // 1 if both are all zero, and 0 if only one is.
  double relative_error = 0;  // |got - reference| / |reference| in L2. Infinite if only the reference is all zero.
  std::optional<TopK> top_k;
  int64_t non_finite = 0;  // Positions with a NaN or an infinity on one side and anything else on the other.
};

// The tensors have the same dims, and any dtypes. Integers are subtracted exactly.
Scores score(const Tensor& reference, const Tensor& got, const ScoreOptions& options);

// The result has no rows unless both tensors are floats of the same dims, shaped like class scores. An element that
// nearly ties with the reference's k-th largest counts as one of its top k, so flat and saturated outputs agree.
Ranking compare_ranking(const Tensor& reference, const Tensor& got);

}  // namespace ingot
