// Samples at the ends of an engine's ranges.
#pragma once

#include "driver/inputs/samples.h"
#include "runtime/plan.h"

namespace ingot {

// Returns `sample` cropped or repeated to the smallest sizes that the plan takes, and to the largest. A plan without
// ranges gives no samples.
std::vector<Sample> at_extreme_sizes(const Plan& plan, const Sample& sample);

}  // namespace ingot
