#include "driver/precision/range_methods.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

namespace ingot {
namespace {

constexpr std::array kMethods{RangeMethod::entropy, RangeMethod::minmax, RangeMethod::percentile, RangeMethod::mse};

// With heavy tails.
std::vector<float> laplace(size_t count) {
  std::mt19937 generator(1);
  std::exponential_distribution<float> magnitude;
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = (i % 2 == 0 ? 1.0F : -1.0F) * magnitude(generator);
  return values;
}

Histogram histogram_of(std::span<const float> values) {
  Histogram histogram;
  histogram.add(values);
  return histogram;
}

double squared_error(std::span<const float> values, double range, int steps) {
  double sum = 0;
  for (const double x : values)
    sum += std::pow(std::round(std::clamp(x, -range, range) * steps / range) * range / steps - x, 2);
  return sum;
}

TEST(Histogram, IsTheSameWhateverTheOrderOfTheSamples) {
  std::vector<float> values = laplace(10000);
  values.push_back(1e-30F);
  const Histogram at_once = histogram_of(values);
  std::ranges::sort(values, {}, [](float x) { return std::abs(x); });
  Histogram growing;
  for (const float& value : values) growing.add({&value, 1});
  EXPECT_TRUE(std::ranges::equal(growing.counts(), at_once.counts()));
  EXPECT_EQ(growing.bin_width(), at_once.bin_width());
}

TEST(Histogram, LeavesOutZerosAndWhatIsNotFinite) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  Histogram histogram;
  EXPECT_FALSE(histogram.add(std::array{0.0F, -0.0F, -kInfinity, std::nanf(""), 3.0F}));
  EXPECT_EQ(std::accumulate(histogram.counts().begin(), histogram.counts().end(), int64_t{0}), 1);
  EXPECT_EQ(histogram.peak(), 3);
  EXPECT_FALSE(histogram.has_negatives());
  EXPECT_TRUE(histogram.add(std::array{std::numeric_limits<float>::lowest()}));
  EXPECT_EQ(histogram.peak(), std::numeric_limits<float>::max());
  EXPECT_TRUE(histogram.has_negatives());
}

TEST(RangeMethods, KeepAllOfAFewValuesOrOfEvenlySpreadOnes) {
  std::vector<float> even(100000);
  std::iota(even.begin(), even.end(), -50000.0F);
  for (const RangeMethod method : kMethods) {
    EXPECT_EQ(choose_range(histogram_of(std::array{0.0F}), method), 0);
    EXPECT_EQ(choose_range(histogram_of(std::array{-6.0F, 6.0F}), method), 6) << name_of(method);
    EXPECT_NEAR(choose_range(histogram_of(even), method), 50000, 500) << name_of(method);
  }
}

TEST(RangeMethods, PercentileClipsOneValueInAHundredThousand) {
  const std::vector<float> values = laplace(1000000);
  const float range = choose_range(histogram_of(values), RangeMethod::percentile);
  EXPECT_EQ(std::ranges::count_if(values, [&](float x) { return std::abs(x) > range; }), 10);
}

TEST(RangeMethods, MseFindsWhatTryingEveryRangeDoes) {
  std::vector<float> values = laplace(200000);
  for (const int steps : {127, 255}) {
    const Histogram histogram = histogram_of(values);
    double least = std::numeric_limits<double>::infinity();
    for (int i = 1; i <= 100; ++i) least = std::min(least, squared_error(values, histogram.peak() * i / 100.0, steps));
    EXPECT_LT(squared_error(values, choose_range(histogram, RangeMethod::mse), steps), 1.01 * least);
    EXPECT_GT(squared_error(values, histogram.peak(), steps), 1.03 * least);
    for (float& value : values) value = std::abs(value);
  }
}

TEST(RangeMethods, EntropyGivesUpAnOutlierAndKeepsTheBulk) {
  std::vector<float> values = laplace(1000000);
  values.push_back(100);
  EXPECT_EQ(choose_range(histogram_of(values), RangeMethod::minmax), 100);
  const float range = choose_range(histogram_of(values), RangeMethod::entropy);
  EXPECT_GT(range, 7);
  EXPECT_LT(range, 16);
}

}  // namespace
}  // namespace ingot
