#include "driver/precision/range_methods.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"

namespace ingot {
namespace {

using Counts = std::span<const int64_t>;

constexpr std::array<std::string_view, 4> kNames{"entropy", "minmax", "percentile", "mse"};
constexpr double kClippedShare = 1e-5;
constexpr int64_t kCandidates = 512;

// Returns the number of bins to keep, `least` or more, that has the lowest cost. A tie goes to the larger number.
template <class Cost>
int64_t cheapest(int64_t least, int64_t bins, Cost cost) {
  int64_t best = bins;
  double lowest = std::numeric_limits<double>::infinity();
  for (int64_t kept = bins; kept >= least; kept -= std::max<int64_t>(1, bins / kCandidates)) {
    if (const double own = cost(kept); own < lowest) {
      lowest = own;
      best = kept;
    }
  }
  return best;
}

int64_t by_percentile(Counts counts) {
  const auto total = static_cast<double>(std::accumulate(counts.begin(), counts.end(), int64_t{0}));
  auto spare = static_cast<int64_t>(kClippedShare * total);
  int64_t kept = std::ssize(counts);
  while (kept > 1 && counts[kept - 1] <= spare) spare -= counts[--kept];
  return kept;
}

int64_t by_squared_error(Counts counts, int steps) {
  return cheapest(1, std::ssize(counts), [&](int64_t kept) {
    const auto range = static_cast<double>(kept);
    const double rounding = std::pow(range / steps, 2) / 12;
    double sum = 0;
    for (int64_t bin = 0; bin < std::ssize(counts); ++bin) {
      const double value = static_cast<double>(bin) + 0.5;
      // Zero and the end of the range are both quantisation levels, so a value's error is at most its distance from
      // either.
      const double to_end = (value - range) * (value - range);
      const double error = bin < kept ? std::min({rounding, value * value, to_end}) : to_end;
      sum += static_cast<double>(counts[bin]) * error;
    }
    return sum;
  });
}

// The Kullback-Leibler divergence of Q from P. P is the kept bins, with all that is clipped added to the last. Q has
// only what isn't clipped, and spreads each step's share evenly over those of its bins that P fills.
class Divergence {
 public:
  Divergence(Counts counts, int steps) : counts_(counts), steps_(steps), before_(1) {
    for (const int64_t count : counts) {
      const Sums& last = before_.back();
      const auto mass = static_cast<double>(count);
      before_.push_back({last.mass + mass, last.filled + (count > 0 ? 1 : 0), last.entropy + x_log_x(mass)});
    }
  }

  double operator()(int64_t kept) const {
    const double total = before_.back().mass;
    const double inside = before_[kept].mass;
    const double clipped = total - inside;
    const auto last = static_cast<double>(counts_[kept - 1]);
    double sum = before_[kept - 1].entropy + x_log_x(last + clipped);
    for (int step = 0; step < steps_; ++step) {
      const Sums& from = before_[kept * step / steps_];
      const Sums& to = before_[kept * (step + 1) / steps_];
      const double q = to.mass - from.mass;
      const double added = step + 1 == steps_ ? clipped : 0;
      if (q + added == 0) continue;
      if (q == 0) return std::numeric_limits<double>::infinity();
      const double filled = to.filled - from.filled + (added > 0 && last == 0 ? 1 : 0);
      sum -= (q + added) * std::log(q / filled);
    }
    return sum / total + std::log(inside / total);
  }

 private:
  struct Sums {
    double mass = 0;
    double filled = 0;
    double entropy = 0;
  };

  static double x_log_x(double x) { return x > 0 ? x * std::log(x) : 0; }

  Counts counts_;
  int steps_;
  std::vector<Sums> before_;  // For each bin, the sums over all the bins before it.
};

}  // namespace

RangeMethod parse_range_method(std::string_view text) {
  const auto* found = std::ranges::find(kNames, text);
  if (found == kNames.end()) fail("unknown method '{}' (there is: {})", text, join(kNames, ", "));
  return static_cast<RangeMethod>(found - kNames.begin());
}

std::string_view name_of(RangeMethod method) { return kNames.at(static_cast<size_t>(method)); }

float choose_range(const Histogram& histogram, RangeMethod method) {
  const Counts counts = histogram.counts();
  if (counts.empty()) return 0;
  const int steps = histogram.has_negatives() ? 127 : 255;
  int64_t kept = std::ssize(counts);
  switch (method) {
    // At least four bins are kept for each quantisation step. With only one, rounding would seem to lose nothing.
    case RangeMethod::entropy: kept = cheapest(int64_t{4} * steps, kept, Divergence(counts, steps)); break;
    case RangeMethod::minmax: break;
    case RangeMethod::percentile: kept = by_percentile(counts); break;
    case RangeMethod::mse: kept = by_squared_error(counts, steps); break;
  }
  return static_cast<float>(std::min<double>(histogram.peak(), static_cast<double>(kept) * histogram.bin_width()));
}

}  // namespace ingot
