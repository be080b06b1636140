// Chooses the back end for a plan.
#pragma once

#include "runtime/executor.h"

namespace ingot {

// The plan must have passed `verify`. Throws, saying what would work, if this machine can't run it.
std::unique_ptr<Program> load_program(Plan plan, int device = 0);

}  // namespace ingot
