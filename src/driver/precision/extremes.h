// The ends of a tensor's values, found from its bits.
#pragma once

#include <cstddef>
#include <span>

#include "base/dtype.h"

namespace ingot {

struct Extremes {
  float highest = 0;  // Of the finite values and zero.
  float lowest = 0;
  bool plus_infinity = false;  // A NaN of the same sign may hide an infinity.
  bool minus_infinity = false;
  bool nan = false;

  void include(const Extremes& other);
};

// Of float32, float16 or bfloat16 elements. Other types give the default.
Extremes find_extremes(std::span<const std::byte> elements, DType dtype);

}  // namespace ingot
