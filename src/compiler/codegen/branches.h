// Lets launches that don't depend on each other run side by side.
#pragma once

#include "runtime/plan.h"

namespace ingot::codegen {

// Replaces the chain in each segment by the fewest edges that its data needs. Buffers must get their places in the
// arena afterwards, since fewer of them can share memory now.
void unchain(Function& function);

// The number of launches on the longest path of edges.
int critical_path(const Function& function);

}  // namespace ingot::codegen
