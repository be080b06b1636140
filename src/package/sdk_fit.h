// Whether the runtime that goes into packages would start on the machine that an arch spec names.
#pragma once

#include "compiler/api/target.h"

namespace ingot {

// Throws, saying what would work, for a processor that has no runtime, or a system whose C or C++ library is too old.
void check_sdk_fits(const Target& target);

}  // namespace ingot
