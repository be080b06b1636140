#include "driver/precision/scores.h"
#include "driver/precision/limits.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <numeric>

namespace ingot {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

Tensor row(const std::vector<double>& values) { return Tensor::from_doubles(DType::f64, {std::ssize(values)}, values); }

Tensor ramp(const Dims& dims) {
  std::vector<double> values(element_count(dims));
  std::iota(values.begin(), values.end(), 0);
  return Tensor::from_doubles(DType::f32, dims, values);
}

TEST(Ranking, OutputsThatAreFlatOrSmoothAgreeThoughTheirLargestElementsDiffer) {
  std::vector<double> wave(4000);
  std::vector<double> noisy(wave.size());
  for (size_t i = 0; i < wave.size(); ++i) {
    wave[i] = std::sin(0.05 * static_cast<double>(i));
    noisy[i] = wave[i] + 0.09 * std::sin(1.7 * static_cast<double>(i));
  }
  EXPECT_LT(score(row(wave), row(noisy), {.top_k = 5}).top_k->agreement, 0.5);
  EXPECT_EQ(compare_ranking(row(wave), row(noisy)).agreement(), 1);
  EXPECT_EQ(compare_ranking(row(std::vector(wave.size(), 3.0)), row(noisy)).agreement(), 1);
  for (double& value : noisy) value = -value;
  EXPECT_EQ(compare_ranking(row(wave), row(noisy)).agreement(), 0);
}

TEST(Ranking, IsOnlyOfTensorsThatAreShapedAsScoresAre) {
  const auto shape = [](const Dims& dims) {
    const Ranking ranking = compare_ranking(ramp(dims), ramp(dims));
    return std::pair<int, int>(ranking.rows, ranking.k);
  };
  EXPECT_EQ(shape({3, 10}), std::pair(3, 1));
  EXPECT_EQ(shape({3, 101, 1, 1}), std::pair(3, 5));
  EXPECT_EQ(shape({2, 3, 101}), std::pair(6, 5));
  for (const Dims& dims : std::vector<Dims>{{}, {3, 9}, {2, 3, 100}, {1, 3, 8, 200}, {0, 200}})
    EXPECT_EQ(shape(dims).first, 0);
}

TEST(Scores, MatchValuesWorkedOutOnPaper) {
  const Scores scores = score(row({3, -4}), row({4, -3}), {});
  EXPECT_DOUBLE_EQ(scores.mape_percent, (100.0 / 3 + 25) / 2);
  EXPECT_DOUBLE_EQ(scores.mse, 1);
  EXPECT_DOUBLE_EQ(scores.max_difference, 1);
  EXPECT_DOUBLE_EQ(scores.cosine, 24.0 / 25);
  EXPECT_DOUBLE_EQ(scores.relative_error, std::sqrt(2) / 5);
}

TEST(Scores, EqualTensorsArePerfectEvenIfZeroOrEmpty) {
  for (const Tensor& tensor : {row({1, 2}), row({0, 0}), row({})}) {
    const Scores scores = score(tensor, tensor, {.remove_outliers = true});
    EXPECT_EQ(scores.mape_percent, 0);
    EXPECT_EQ(scores.relative_error, 0);
    EXPECT_EQ(scores.cosine, 1);
  }
}

TEST(Scores, AnyDifferenceFromAZeroReferenceIsInfinite) {
  const Scores scores = score(row({0, 0}), row({0, 1e-300}), {});
  EXPECT_EQ(scores.relative_error, kInfinity);
  EXPECT_EQ(scores.mape_percent, 50);
  EXPECT_EQ(scores.cosine, 0);
}

TEST(Scores, HugeAndTinyValuesKeepTheirRelativeError) {
  EXPECT_DOUBLE_EQ(score(row({1e300}), row({2e300}), {}).relative_error, 1);
  EXPECT_DOUBLE_EQ(score(row({1e-300}), row({2e-300}), {}).relative_error, 1);
}

TEST(Scores, IntegersPastTheReachOfADoubleStillDiffer) {
  for (const DType dtype : {DType::i64, DType::u64}) {
    const auto single = [&](int64_t value) { return Tensor::from_integers(dtype, {}, std::vector{value}); };
    const int64_t large = std::numeric_limits<int64_t>::min();
    const Scores scores = score(single(large), single(large + 1), {});
    EXPECT_EQ(scores.max_difference, 1);
    EXPECT_GT(scores.relative_error, 0);
  }
}

TEST(Scores, NonFiniteValuesMustMatchAndHideNoOtherError) {
  const Scores same = score(row({kNaN, kInfinity, 1}), row({kNaN, kInfinity, 2}), {});
  EXPECT_EQ(same.non_finite, 0);
  EXPECT_EQ(same.relative_error, 1);
  EXPECT_EQ(score(row({1, 1, kInfinity, kNaN, kNaN}), row({kNaN, kInfinity, -kInfinity, 1, kInfinity}), {}).non_finite,
            5);
}

TEST(Scores, OutliersLeaveOnlyMape) {
  // The terms are 1, 2, 3, 4 and 100 percent. The quartiles are 2 and 4, so the upper fence is 7.
  const Scores scores =
      score(row({100, 100, 100, 100, 100}), row({101, 102, 103, 104, 200}), {.remove_outliers = true});
  EXPECT_DOUBLE_EQ(scores.mape_percent, 2.5);
  EXPECT_EQ(scores.max_difference, 100);
}

TEST(Scores, TopKIsOnByItselfOnlyForMatricesWiderThan100) {
  EXPECT_EQ(score(ramp({2, 101}), ramp({2, 101}), {}).top_k.value().k, 5);
  for (const Dims& dims : {Dims{2, 100}, Dims{101}, Dims{1, 1, 101}, Dims{0, 101}}) {
    EXPECT_FALSE(score(ramp(dims), ramp(dims), {}).top_k.has_value()) << to_string(dims);
  }
}

TEST(Scores, TopKAveragesOverRowsAndIgnoresOrder) {
  const Tensor got = Tensor::from_doubles(DType::f32, {2, 3}, std::vector<double>{0, 2, 1, 9, kNaN, 5});
  EXPECT_EQ(score(ramp({2, 3}), got, {.top_k = 2}).top_k.value().agreement, 0.75);
  EXPECT_EQ(score(ramp({2, 3}), got, {.top_k = 7}).top_k.value().k, 3);
}

TEST(DefaultErrorLimit, IsNoTighterThanTheOutputsOwnType) {
  EXPECT_EQ(default_error_limit(Precision::fp32, DType::f16), 1e-2);
  EXPECT_EQ(default_error_limit(Precision::fp16, DType::bf16), 5e-2);
  EXPECT_EQ(default_error_limit(Precision::bf16, DType::f16), 5e-2);
  EXPECT_EQ(default_error_limit(Precision::bf16, DType::boolean), 0);
}

}  // namespace
}  // namespace ingot
