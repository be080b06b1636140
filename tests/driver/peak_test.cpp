#include "driver/precision/peak.h"

#include <gtest/gtest.h>

#include <limits>
#include <vector>

namespace ingot {
namespace {

template <class T>
float peak_of(const std::vector<T>& values, DType dtype) {
  return find_peak(std::as_bytes(std::span(values)), dtype);
}

TEST(Peak, LeavesOutWhatIsNotFinite) {
  using Limits = std::numeric_limits<float>;
  EXPECT_EQ(peak_of<float>({1, -3, -Limits::infinity(), 2, Limits::quiet_NaN()}, DType::f32), 3);
  EXPECT_EQ(peak_of<float>({}, DType::f32), 0);
}

TEST(Peak, ReadsTheSameBitsByTheirType) {
  const std::vector<uint16_t> bits{0x7c00, 0xbc00};
  EXPECT_EQ(peak_of(bits, DType::f16), 1);
  EXPECT_EQ(peak_of(bits, DType::bf16), 0x1p121F);
}

TEST(Peak, CoversAllOfALongTensor) {
  for (const size_t position : {0, 1'500'000, 3'000'000}) {
    std::vector<uint16_t> bits(3'000'001);
    bits[position] = 0xfbff;
    EXPECT_EQ(peak_of(bits, DType::f16), 65504);
  }
}

}  // namespace
}  // namespace ingot
