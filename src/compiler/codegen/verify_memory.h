#pragma once

#include "runtime/plan.h"

namespace ingot::codegen {

// Throws if two launches that use the same memory could race, or if one would read a buffer whose memory has been
// given to another since it was written. The function's plan must have passed `verify`.
void verify_memory(const Function& function);

}  // namespace ingot::codegen
