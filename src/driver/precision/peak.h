#pragma once

#include <cstddef>
#include <span>

#include "base/dtype.h"

namespace ingot {

// The largest finite magnitude among float32, float16 or bfloat16 elements. It is 0 if there is none.
float find_peak(std::span<const std::byte> elements, DType dtype);

}  // namespace ingot
