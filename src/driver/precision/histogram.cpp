#include "driver/precision/histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace ingot {

bool Histogram::add(std::span<const float> values) {
  // The bits of non-negative floats have the same order as their values, and a loop over integers vectorises.
  constexpr uint32_t kSign = 0x80000000;
  constexpr uint32_t kInfinity = 0x7f800000;
  uint32_t largest = 0;
  uint32_t signs = 0;
  int64_t zeros = 0;
  int64_t non_finite = 0;
  for (const float value : values) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = bits & ~kSign;
    const uint32_t finite = magnitude < kInfinity ? magnitude : 0;
    largest = std::max(largest, finite);
    signs |= finite != 0 ? bits : 0;
    zeros += magnitude == 0 ? 1 : 0;
    non_finite += magnitude >= kInfinity ? 1 : 0;
  }
  has_negatives_ |= (signs & kSign) != 0;
  reach(std::bit_cast<float>(largest));

  const auto bins_in_unit = static_cast<float>(1 / bin_width());
  for (const float value : values) {
    if (std::isfinite(value)) ++counts_[static_cast<int>(std::abs(value) * bins_in_unit)];
  }
  counts_[0] -= zeros;
  return non_finite == 0;
}

void Histogram::reach(float peak) {
  if (peak <= peak_) return;
  peak_ = peak;
  const int doublings = std::ilogb(peak) + 1 - exponent_;
  if (doublings <= 0) return;
  exponent_ += doublings;
  for (size_t bin = 1; bin < counts_.size(); ++bin) {
    counts_[bin >> std::min(doublings, kLog2Bins)] += std::exchange(counts_[bin], 0);
  }
}

std::span<const int64_t> Histogram::counts() const {
  return std::span(counts_).first(peak_ == 0 ? 0 : static_cast<size_t>(peak_ / bin_width()) + 1);
}

double Histogram::bin_width() const { return std::ldexp(1.0, exponent_ - kLog2Bins); }

}  // namespace ingot
