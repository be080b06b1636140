#include "driver/precision/extremes.h"

#include <gtest/gtest.h>

#include <limits>
#include <vector>

namespace ingot {
namespace {

template <class T>
Extremes extremes_of(const std::vector<T>& values, DType dtype) {
  return find_extremes(std::as_bytes(std::span(values)), dtype);
}

TEST(Extremes, LeaveOutWhatIsNotFinite) {
  const Extremes seen = extremes_of<float>({1, -3, -std::numeric_limits<float>::infinity(), 2}, DType::f32);
  EXPECT_EQ(seen.highest, 2);
  EXPECT_EQ(seen.lowest, -3);
  EXPECT_TRUE(seen.minus_infinity);
  EXPECT_FALSE(seen.plus_infinity);
  EXPECT_FALSE(seen.nan);
}

TEST(Extremes, ReadTheSameBitsByTheirType) {
  const std::vector<uint16_t> bits{0x7c00, 0xbc00};
  EXPECT_TRUE(extremes_of(bits, DType::f16).plus_infinity);
  EXPECT_EQ(extremes_of(bits, DType::f16).lowest, -1);
  EXPECT_FALSE(extremes_of(bits, DType::bf16).plus_infinity);
  EXPECT_EQ(extremes_of(bits, DType::bf16).highest, 0x1p121F);
}

TEST(Extremes, CoverAllOfALongTensor) {
  std::vector<uint16_t> bits(3'000'001);
  bits.front() = 0x7bff;
  bits[bits.size() / 2] = 0x7e00;
  bits.back() = 0xfc00;
  const Extremes seen = extremes_of(bits, DType::f16);
  EXPECT_EQ(seen.highest, 65504);
  EXPECT_TRUE(seen.nan);
  EXPECT_TRUE(seen.minus_infinity);
}

}  // namespace
}  // namespace ingot
