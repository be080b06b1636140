// The rewriter that most passes use. It copies a graph node by node, and lets a rule replace some of them.
#pragma once

#include <functional>
#include <optional>

#include "compiler/ir/builder.h"

namespace ingot::passes {

// A rule sees each node with its operands already in the new graph, and with the builder set to the node's origins.
// `old` is the node's value in the old graph. The rule returns the replacement, or nothing to keep the node.
using Rule = std::function<std::optional<ir::Value>(ir::Builder& builder, const ir::Node& node, ir::Value old)>;

// The result has no dead nodes.
ir::Graph rewrite(const ir::Graph& graph, const Rule& rule);

// Keeps the inputs, the nodes with effects, and whatever those, the outputs and the checks need.
ir::Graph remove_dead_nodes(ir::Graph graph);

std::vector<int> merge_origins(const std::vector<int>& a, const std::vector<int>& b);

}  // namespace ingot::passes
