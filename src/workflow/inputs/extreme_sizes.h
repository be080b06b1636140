// Samples at the ends of an engine's ranges.
#pragma once

#include "runtime/plan.h"
#include "workflow/inputs/samples.h"

namespace ingot {

// `sample`, cropped or repeated to the smallest sizes that the plan takes, and to the largest. None without ranges.
std::vector<Sample> at_extreme_sizes(const Plan& plan, const Sample& sample);

}  // namespace ingot
