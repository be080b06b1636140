// FlashAttention for the CPU. A task takes a tile of the queries that share a key head, and passes once over the keys
// that they can see. The queries lie along the vectors' lanes, so keys and values are read in place, one number at a
// time, and the softmax needs no sum across lanes.
//
// Config, besides that of common/attention.h:
//   kWidth, kVectors  a tile has kVectors registers of kWidth queries
#pragma once

#include "common/attention.h"
#include "cpu/simd.h"

namespace ingot {

template <class Config>
class Attention {
 public:
  using Args = typename Config::Args;

  static void run(const Args& args, i64 first_task, i64 end_task) {
    const int tiles = (Query::count(args) + kRows - 1) / kRows;
    // The last queries come first, because under a causal mask they have the most work.
    for (i64 task = first_task; task < end_task; ++task)
      Attention(args, task / tiles, (tiles - 1 - task % tiles) * kRows).compute();
  }

 private:
  using T = typename Config::Operand;
  using Query = SharedQuery<Config>;
  static constexpr int kWidth = Config::kWidth;
  static constexpr int kVectors = Config::kVectors;
  static constexpr int kRows = kVectors * kWidth;
  static constexpr int kHeadDim = Config::kHeadDim;
  static constexpr int kValueDim = Config::kValueDim;
  static constexpr int kBlockN = 32;
  // The keys, or the columns of the values, that one pass of a microkernel takes.
  static constexpr int kStep = kVectors == 1 ? 8 : 4;
  static constexpr bool kWidens = !kSame<T, f32>;
  using Register = typename Simd<kWidth>::Type;
  using Row = f32[kRows];  // One number for each query.

  INGOT_INLINE Attention(const Args& args, int key_head, int first_row)
      : args_(args), key_head_(key_head), first_row_(first_row), rows_(least(kRows, Query::count(args) - first_row)) {}

  INGOT_INLINE Query query(int row) const { return Query(args_, key_head_, first_row_ + row); }

  // Subnormal weights would slow the multiplications down, and count for nothing.
  INGOT_INLINE static f32 weight(f32 x) { return x < -80 ? 0 : op::exp(x < -80 ? 0 : x); }

  // Adds rows[k] * number(i, k) to sums[i], for each k below `count`.
  template <int kCount, class Number>
  INGOT_INLINE static void multiply(Row* sums, const Row* rows, int count, Number number) {
    Register acc[kCount][kVectors];
    INGOT_UNROLL
    for (int i = 0; i < kCount * kVectors; ++i)
      acc[i / kVectors][i % kVectors] = load_register<kWidth>(sums[i / kVectors] + i % kVectors * kWidth);
    for (int k = 0; k < count; ++k) {
      Register row[kVectors];
      INGOT_UNROLL
      for (int j = 0; j < kVectors; ++j) row[j] = load_register<kWidth>(rows[k] + j * kWidth);
      INGOT_UNROLL
      for (int i = 0; i < kCount * kVectors; ++i)
        acc[i / kVectors][i % kVectors] += number(i / kVectors, k) * row[i % kVectors];
    }
    INGOT_UNROLL
    for (int i = 0; i < kCount * kVectors; ++i)
      store_register(sums[i / kVectors] + i % kVectors * kWidth, acc[i / kVectors][i % kVectors]);
  }

  // Transposes the queries, and returns the hull of the keys that they see.
  KeyRange start() {
    KeyRange all{Config::keys(args_), 0, false};
    if (rows_ < kRows) __builtin_memset(queries_, 0, sizeof queries_);
    for (int row = 0; row < kRows; ++row) {
      const Query own = query(row);
      const KeyRange range = visible_keys<Config>(args_, own.group, own.query);
      all = hull(all, range);
      first_[row] = range.first;
      end_[row] = range.end;
      biased_[row] = range.biased;
      row_max_[row] = minus_infinity();
      if (row >= rows_) continue;
      f32 scratch[kHeadDim];
      const f32* numbers = as_floats<kWidth>(Config::query(args_, own.group, own.query), kHeadDim, scratch);
      for (int k = 0; k < kHeadDim; ++k) queries_[k][row] = numbers[k];
    }
    return all;
  }

  // The microkernels read a few numbers from each of many rows, which the hardware's prefetcher doesn't foresee.
  INGOT_INLINE static void prefetch(const T* row, int count) {
    for (int i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(row + i);
  }

  void score(int first_key, int count, int end) {
    const int group = query(0).group;
    __builtin_memset(scores_, 0, sizeof scores_);
    for (int start = 0; start < count; start += kStep) {
      f32 scratch[kStep][kWidens ? kHeadDim : 1];
      const f32* keys[kStep];
      for (int i = 0; i < kStep; ++i) {
        const int key = least(first_key + start + i, end - 1);
        keys[i] = as_floats<kWidth>(Config::key(args_, group, key), kHeadDim, scratch[i]);
        prefetch(Config::value(args_, group, key), kValueDim);
        prefetch(Config::key(args_, group, least(key + kBlockN, end - 1)), kHeadDim);
      }
      multiply<kStep>(scores_ + start, queries_, kHeadDim, [&](int i, int k) { return keys[i][k]; });
    }
    for (int i = 0; i < count; ++i) {
      INGOT_LANES(kRows) scores_[i][lane] = scaled_score<Config>(scores_[i][lane], [](f32 x) { return op::tanh(x); });
    }
    if constexpr (Config::kBiasLanes > 0) {
      for (int row = 0; row < rows_; ++row) {
        if (!biased_[row]) continue;
        const Query own = query(row);
        for (int i = 0; i < count; ++i) scores_[i][row] += Config::bias(args_, own.group, own.query, first_key + i)[0];
      }
    }
  }

  // One step of the online softmax. It turns scores into weights relative to the row's running maximum, and rescales
  // the sums to that maximum.
  void exponentiate(int first_key, int count) {
    alignas(64) Row base;
    alignas(64) Row rescale;
    INGOT_LANES(kRows) base[lane] = row_max_[lane];
    for (int i = 0; i < count; ++i) {
      INGOT_LANES(kRows) {
        const bool seen = (first_key + i >= first_[lane]) & (first_key + i < end_[lane]);
        scores_[i][lane] = seen ? scores_[i][lane] : minus_infinity();
        base[lane] = most(scores_[i][lane], base[lane]);
      }
    }
    INGOT_LANES(kRows) {
      const f32 row_max = base[lane];
      base[lane] = row_max == minus_infinity() ? 0 : row_max;
      rescale[lane] = weight(row_max_[lane] - base[lane]);
      row_max_[lane] = row_max;
      row_sum_[lane] *= rescale[lane];
    }
    for (int i = 0; i < count; ++i) {
      INGOT_LANES(kRows) row_sum_[lane] += scores_[i][lane] = weight(scores_[i][lane] - base[lane]);
    }
    for (int column = 0; column < kValueDim; ++column) INGOT_LANES(kRows) sums_[column][lane] *= rescale[lane];
  }

  void accumulate(int first_key, int count) {
    const int group = query(0).group;
    f32 scratch[kBlockN][kWidens ? kValueDim : 1];
    const f32* values[kBlockN];
    for (int i = 0; i < count; ++i)
      values[i] = as_floats<kWidth>(Config::value(args_, group, first_key + i), kValueDim, scratch[i]);
    int column = 0;
    const auto number = [&](int i, int key) { return values[key][column + i]; };
    for (; column + kStep <= kValueDim; column += kStep) multiply<kStep>(sums_ + column, scores_, count, number);
    if constexpr (kValueDim % kStep != 0) multiply<kValueDim % kStep>(sums_ + column, scores_, count, number);
  }

  void finish() const {
    constexpr int kLanes = Config::kLanes;
    for (int row = 0; row < rows_; ++row) {
      const Query own = query(row);
      const f32 scale = row_sum_[row] == 0 ? 0 : 1 / row_sum_[row];
      for (int column = 0; column < kValueDim; column += kLanes) {
        Vec<f32, kLanes> result;
        INGOT_LANES(kLanes) result[lane] = sums_[column + lane][row] * scale;
        Strip<Config, kLanes> strip;
        strip.fetch(args_, own.group, own.query, column);
        strip.finish(args_, own.group, own.query, column, result);
      }
    }
  }

  void compute() {
    const KeyRange all = start();
    for (int first_key = all.first; first_key < all.end; first_key += kBlockN) {
      const int count = least(kBlockN, all.end - first_key);
      score(first_key, count, all.end);
      exponentiate(first_key, count);
      accumulate(first_key, count);
    }
    finish();
  }

  const Args& args_;
  int key_head_;
  int first_row_;
  int rows_;
  alignas(64) Row queries_[kHeadDim];
  alignas(64) Row scores_[kBlockN];
  alignas(64) Row sums_[kValueDim] = {};
  alignas(64) Row row_max_;
  alignas(64) Row row_sum_ = {};
  int first_[kRows];
  int end_[kRows];
  bool biased_[kRows];
};

}  // namespace ingot
