// Engines that are compiled only to be measured. Where the target is absent, this machine's CPU stands in for it.
#pragma once

#include "compiler/api/compile.h"

namespace ingot {

// fp32, untuned.
CompileOptions exact_engine(const Target& target);

// Untuned, and with each layer in the precision that it has on the target.
CompileOptions trial_engine(const ir::Graph& graph, CompileOptions options);

}  // namespace ingot
