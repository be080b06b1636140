// Engines that are compiled only to be measured. Where the target is absent, this machine's CPU stands in for it.
#pragma once

#include "compiler/api/compile.h"

namespace ingot {

// Returns the options for an untuned fp32 engine.
CompileOptions exact_engine(const Target& target);

// Returns the options for an untuned engine in which each layer has the precision that it has on the target.
CompileOptions trial_engine(const ir::Graph& graph, CompileOptions options);

}  // namespace ingot
