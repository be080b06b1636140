#include "driver/precision/extremes.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <vector>

#include "base/parallel.h"

namespace ingot {
namespace {

constexpr size_t kBytesForEachTask = size_t{1} << 20;

// Magnitudes order as their bits do, with infinity and then NaN last, and a loop over integers vectorises.
template <class Bits, class ToFloat>
Extremes scan(std::span<const std::byte> elements, Bits infinity, ToFloat to_float) {
  Bits positive = 0;
  Bits negative = 0;
  Bits finite_positive = 0;
  Bits finite_negative = 0;
  for (const Bits bits : std::span(reinterpret_cast<const Bits*>(elements.data()), elements.size() / sizeof(Bits))) {
    const Bits flipped = bits ^ std::numeric_limits<Bits>::min();
    positive = std::max(positive, bits);
    negative = std::max(negative, flipped);
    finite_positive = std::max(finite_positive, bits < infinity ? bits : Bits{0});
    finite_negative = std::max(finite_negative, flipped < infinity ? flipped : Bits{0});
  }
  return {.highest = to_float(finite_positive),
          .lowest = -to_float(finite_negative),
          .plus_infinity = positive == infinity,
          .minus_infinity = negative == infinity,
          .nan = std::max(positive, negative) > infinity};
}

Extremes scan(std::span<const std::byte> elements, DType dtype) {
  if (dtype == DType::f16) return scan<int16_t>(elements, 0x7c00, f16_to_float);
  if (dtype == DType::bf16) return scan<int16_t>(elements, 0x7f80, bf16_to_float);
  if (dtype != DType::f32) return {};
  return scan<int32_t>(elements, 0x7f800000, [](int32_t bits) { return std::bit_cast<float>(bits); });
}

}  // namespace

Extremes find_extremes(std::span<const std::byte> elements, DType dtype) {
  std::vector<Extremes> parts((elements.size() + kBytesForEachTask - 1) / kBytesForEachTask);
  parallel_for(parts.size(), [&](size_t i) {
    const std::span<const std::byte> rest = elements.subspan(i * kBytesForEachTask);
    parts[i] = scan(rest.first(std::min(rest.size(), kBytesForEachTask)), dtype);
  });
  Extremes all;
  for (const Extremes& part : parts) all.include(part);
  return all;
}

void Extremes::include(const Extremes& other) {
  highest = std::max(highest, other.highest);
  lowest = std::min(lowest, other.lowest);
  plus_infinity |= other.plus_infinity;
  minus_infinity |= other.minus_infinity;
  nan |= other.nan;
}

}  // namespace ingot
