#pragma once

#include <optional>

#include "compiler/passes/analysis.h"

namespace ingot::passes {

// An element of an integer tensor as an expression, if it follows from the coordinates and the dimensions alone. This
// sees through ranges that were folded into constants, and through checks of indices that are certain to pass.
std::optional<Expr> formula_of(const ir::Graph& graph, const Access& element);

}  // namespace ingot::passes
