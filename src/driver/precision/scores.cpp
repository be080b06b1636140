#include "driver/precision/scores.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "base/error.h"
#include "base/statistics.h"

namespace ingot {
namespace {

// It holds every 64-bit integer exactly, and the square of any double without overflow or underflow.
using Wide = long double;
static_assert(std::numeric_limits<Wide>::digits >= 64);

constexpr int kDefaultTopK = 5;
constexpr int64_t kWidestWithoutTopK = 100;
constexpr int64_t kFewestClasses = 10;  // With fewer, chance agrees too often for the score to say much.
constexpr double kTie = 0.25;           // In standard deviations within the rows.

Wide element(const Tensor& tensor, int64_t position) {
  if (is_float(tensor.dtype())) return tensor.double_at(position);
  if (tensor.dtype() == DType::u64) return tensor.values<uint64_t>()[position];
  return tensor.integer_at(position);
}

double mean_without_outliers(std::vector<double> terms) {
  std::ranges::sort(terms);
  const double lower = percentile(terms, 25);
  const double upper = percentile(terms, 75);
  const double reach = 1.5 * (upper - lower);
  std::erase_if(terms, [&](double term) { return term < lower - reach || term > upper + reach; });
  return std::accumulate(terms.begin(), terms.end(), 0.0) / static_cast<double>(terms.size());
}

// The columns of a row's k largest elements, ascending. Ties go to the lower column, and NaN ranks last.
std::vector<int64_t> top_columns(const Tensor& tensor, int64_t row, int64_t width, int k) {
  std::vector<std::pair<Wide, int64_t>> ranked(width);
  for (int64_t column = 0; column < width; ++column) {
    const Wide value = element(tensor, row * width + column);
    ranked[column] = {std::isnan(value) ? std::numeric_limits<Wide>::infinity() : -value, column};
  }
  std::ranges::nth_element(ranked, ranked.begin() + k - 1);
  std::vector<int64_t> columns(k);
  for (int i = 0; i < k; ++i) columns[i] = ranked[i].second;
  std::ranges::sort(columns);
  return columns;
}

std::optional<TopK> top_k_agreement(const Tensor& reference, const Tensor& got, std::optional<int> asked) {
  const Dims& dims = reference.dims();
  if (dims.empty() || reference.count() == 0) return std::nullopt;
  if (!asked && (dims.size() != 2 || dims[1] <= kWidestWithoutTopK)) return std::nullopt;
  const int k = static_cast<int>(std::min<int64_t>(asked.value_or(kDefaultTopK), dims.back()));
  INGOT_CHECK(k > 0);

  const int64_t rows = reference.count() / dims.back();
  std::vector<int64_t> shared;
  for (int64_t row = 0; row < rows; ++row) {
    std::ranges::set_intersection(top_columns(reference, row, dims.back(), k), top_columns(got, row, dims.back(), k),
                                  std::back_inserter(shared));
  }
  return TopK{k, static_cast<double>(shared.size()) / static_cast<double>(rows * k)};
}

// Returns the standard deviation of the finite elements, each about the mean of its own row.
double deviation_within_rows(const Tensor& tensor, int64_t width) {
  Wide squares = 0;
  int64_t count = 0;
  std::vector<Wide> row;
  for (int64_t start = 0; start < tensor.count(); start += width) {
    row.clear();
    for (int64_t i = start; i < start + width; ++i) {
      if (const Wide value = element(tensor, i); std::isfinite(value)) row.push_back(value);
    }
    const Wide sum = std::accumulate(row.begin(), row.end(), Wide{0});
    for (const Wide value : row) squares += (value - sum / row.size()) * (value - sum / row.size());
    count += std::ssize(row);
  }
  return count == 0 ? 0 : static_cast<double>(std::sqrt(squares / count));
}

// Values that are closer than this share of their size can't be told apart in an output of this type.
double resolution_of(DType dtype) { return dtype == DType::bf16 ? 0x1p-7 : (dtype == DType::f16 ? 0x1p-10 : 1e-5); }

}  // namespace

void Ranking::include(const Ranking& other) {
  k = std::max(k, other.k);
  rows += other.rows;
  agreeing += other.agreeing;
}

Ranking compare_ranking(const Tensor& reference, const Tensor& got) {
  Dims dims = reference.dims();
  if (dims != got.dims() || !is_float(reference.dtype()) || !is_float(got.dtype()) || reference.count() == 0) return {};
  while (!dims.empty() && dims.back() == 1) dims.pop_back();
  // Class scores have one or two axes, and a language model's have a third for the positions. With more axes, the last
  // is an image's width, which isn't ranked.
  if (dims.empty() || dims.size() > 3 || dims.back() < (dims.size() == 3 ? kWidestWithoutTopK + 1 : kFewestClasses)) {
    return {};
  }
  const int64_t width = dims.back();
  Ranking ranking{.k = width > kWidestWithoutTopK ? kDefaultTopK : 1, .rows = reference.count() / width};
  const double tie = kTie * deviation_within_rows(reference, width);
  for (int64_t row = 0; row < ranking.rows; ++row) {
    const auto value = [&](int64_t column) { return reference.double_at(row * width + column); };
    double least = std::numeric_limits<double>::infinity();
    for (const int64_t column : top_columns(reference, row, width, ranking.k)) least = std::min(least, value(column));
    if (std::isfinite(least)) least -= std::max(tie, resolution_of(got.dtype()) * std::abs(least));
    const auto is_near_top = [&](int64_t column) { return !(value(column) < least); };
    const auto near = std::ranges::count_if(top_columns(got, row, width, ranking.k), is_near_top);
    ranking.agreeing += static_cast<double>(near) / ranking.k;
  }
  return ranking;
}

Scores score(const Tensor& reference, const Tensor& got, const ScoreOptions& options) {
  INGOT_CHECK(reference.dims() == got.dims());
  Scores scores{.top_k = top_k_agreement(reference, got, options.top_k)};

  Wide error_squares = 0;
  Wide reference_squares = 0;
  Wide got_squares = 0;
  Wide products = 0;
  Wide percent_sum = 0;
  int64_t count = 0;
  std::vector<double> percents;
  for (int64_t i = 0; i < reference.count(); ++i) {
    const Wide expected = element(reference, i);
    const Wide actual = element(got, i);
    if (!std::isfinite(expected) || !std::isfinite(actual)) {
      if (expected != actual && !(std::isnan(expected) && std::isnan(actual))) ++scores.non_finite;
      continue;
    }
    const Wide difference = std::abs(actual - expected);
    const Wide percent = difference == 0 ? 0 : 100 * difference / std::abs(expected == 0 ? actual : expected);
    ++count;
    error_squares += difference * difference;
    reference_squares += expected * expected;
    got_squares += actual * actual;
    products += expected * actual;
    percent_sum += percent;
    scores.max_difference = std::max(scores.max_difference, static_cast<double>(difference));
    if (options.remove_outliers) {
      percents.push_back(static_cast<double>(std::min<Wide>(percent, std::numeric_limits<double>::max())));
    }
  }
  if (error_squares == 0) return scores;

  scores.mape_percent =
      options.remove_outliers ? mean_without_outliers(std::move(percents)) : static_cast<double>(percent_sum / count);
  scores.mse = static_cast<double>(error_squares / count);
  const Wide norms = std::sqrt(reference_squares) * std::sqrt(got_squares);
  scores.cosine = norms == 0 ? 0 : static_cast<double>(products / norms);
  scores.relative_error = reference_squares == 0 ? std::numeric_limits<double>::infinity()
                                                 : static_cast<double>(std::sqrt(error_squares / reference_squares));
  return scores;
}

}  // namespace ingot
