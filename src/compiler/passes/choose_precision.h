#pragma once

#include <vector>

#include "compiler/passes/analysis.h"

namespace ingot::passes {

// Whether the node gathers whole rows of a large constant table.
bool is_embedding(const ir::Graph& graph, Constants& constants, const ir::Node& node);

// Says which values descend from a matrix multiplication or an embedding, and so are inexact already.
std::vector<bool> find_approximate(const ir::Graph& graph);

}  // namespace ingot::passes
