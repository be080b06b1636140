#include "compiler/passes/ranges.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace ingot {
namespace {

// The smaller three quarters of the channels share a range, since one that was quiet in the samples needn't stay so.
constexpr size_t kOneOutlierIn = 4;
// How many times the shared range the largest channel must reach for smoothing to be worth it.
constexpr float kLeastOutlierRatio = 3;
constexpr float kLeastRange = 1e-30F;

}  // namespace

std::optional<ChannelRanges> find_outlier_channels(std::span<const float> peaks) {
  if (peaks.empty()) return std::nullopt;
  std::vector<float> sorted(peaks.begin(), peaks.end());
  std::ranges::sort(sorted, std::greater());
  ChannelRanges ranges{.others = sorted[sorted.size() / kOneOutlierIn]};
  if (ranges.others < kLeastRange || sorted.front() < kLeastOutlierRatio * ranges.others) return std::nullopt;
  for (int64_t channel = 0; channel < std::ssize(peaks); ++channel) {
    if (peaks[channel] > ranges.others) ranges.outliers.emplace(channel, peaks[channel]);
  }
  return ranges;
}

std::vector<float> range_of_each_channel(const ChannelRanges& ranges, int64_t count, std::string_view tensor) {
  const auto checked = [&](float range, std::string_view which) {
    if (std::isfinite(range) && range >= kLeastRange) return range;
    fail("the range of {} of '{}' is {}, which no scale can cover", which, tensor, range);
  };
  std::vector<float> each(count, checked(ranges.others, "the other channels"));
  for (const auto& [channel, range] : ranges.outliers) {
    if (channel < 0 || channel >= count) {
      fail("there is a range for channel {} of '{}', but that tensor's channels are 0 to {}", channel, tensor,
           count - 1);
    }
    each[channel] = checked(range, strformat("channel {}", channel));
  }
  return each;
}

}  // namespace ingot
