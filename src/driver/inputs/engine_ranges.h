#pragma once

#include "driver/inputs/dynamic_dims.h"
#include "driver/inputs/io_formats.h"
#include "runtime/plan.h"

namespace ingot {

// The ranges that an engine was compiled with, in the model's own layout. Each symbol is its dimension's name.
DynamicDims ranges_of(const Plan& plan, const IoFormats& formats);

}  // namespace ingot
