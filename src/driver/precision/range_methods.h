// Ways to choose the range that a tensor is quantised to. A shorter one has finer steps, but clips more.
#pragma once

#include <string_view>

#include "driver/precision/histogram.h"

namespace ingot {

enum class RangeMethod : uint8_t { entropy, minmax, percentile, mse };

RangeMethod parse_range_method(std::string_view text);
std::string_view name_of(RangeMethod method);

// Chooses the range for int8, where a tensor with no negative value has twice as many steps. It returns 0 if all the
// values were zero.
float choose_range(const Histogram& histogram, RangeMethod method);

}  // namespace ingot
