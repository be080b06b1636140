#include "driver/precision/peak.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <vector>

#include "base/error.h"
#include "base/parallel.h"

namespace ingot {
namespace {

constexpr size_t kBytesForEachTask = size_t{1} << 20;

// The bits of non-negative floats have the same order as their values, with infinity and then NaN last. A loop over
// integers vectorises.
template <class Bits>
Bits bits_of_peak(std::span<const std::byte> elements, Bits infinity) {
  Bits peak = 0;
  for (const Bits bits : std::span(reinterpret_cast<const Bits*>(elements.data()), elements.size() / sizeof(Bits))) {
    const Bits magnitude = bits & std::numeric_limits<Bits>::max();
    peak = std::max(peak, magnitude < infinity ? magnitude : Bits{0});
  }
  return peak;
}

float scan(std::span<const std::byte> elements, DType dtype) {
  if (dtype == DType::f16) return f16_to_float(bits_of_peak<int16_t>(elements, 0x7c00));
  if (dtype == DType::bf16) return bf16_to_float(bits_of_peak<int16_t>(elements, 0x7f80));
  INGOT_CHECK(dtype == DType::f32);
  return std::bit_cast<float>(bits_of_peak<int32_t>(elements, 0x7f800000));
}

}  // namespace

float find_peak(std::span<const std::byte> elements, DType dtype) {
  std::vector<float> peaks((elements.size() + kBytesForEachTask - 1) / kBytesForEachTask);
  parallel_for(peaks.size(), [&](size_t i) {
    const std::span<const std::byte> rest = elements.subspan(i * kBytesForEachTask);
    peaks[i] = scan(rest.first(std::min(rest.size(), kBytesForEachTask)), dtype);
  });
  return peaks.empty() ? 0 : std::ranges::max(peaks);
}

}  // namespace ingot
