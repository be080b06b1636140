// Limits on how far views are composed. Where a reshape doesn't cancel against the views before it, each of its
// coordinates repeats all of theirs, so the expressions of a chain grow exponentially with its length.
#pragma once

#include <span>

#include "compiler/passes/analysis.h"

namespace ingot::passes {

// This limit also applies to a chain whose views cancel, because such a chain would otherwise be walked again from each
// of its views.
constexpr int kMostChainedViews = 64;

// Whether these coordinates are too large to be substituted into others. Those of ordinary models are far smaller.
bool is_too_complex(std::span<const Expr> coordinates);

// Whether this view should be stored, because reading through the chain that it ends would take too long to compile.
bool ends_long_chain(const ir::Graph& graph, ir::Value value);

}  // namespace ingot::passes
