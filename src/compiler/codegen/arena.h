// Packs a function's activations into one block of memory, sharing space between those that are never live together.
#pragma once

#include "runtime/plan.h"

namespace ingot::codegen {

// Gives each whole buffer of the arena its offset, and the arena its size. The launches have their edges.
void place_in_arena(Function& function);

}  // namespace ingot::codegen
