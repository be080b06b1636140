// Samples at the ends of an engine's ranges.
#pragma once

#include "driver/inputs/samples.h"
#include "runtime/plan.h"

namespace ingot {

// `sample`, cropped or repeated to the smallest sizes that the plan takes, and to the largest. None without ranges.
std::vector<Sample> at_extreme_sizes(const Plan& plan, const Sample& sample);

}  // namespace ingot
