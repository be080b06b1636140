// Questions about an imported graph, for the commands that look after its precision.
#pragma once

#include <span>
#include <string>

#include "compiler/ir/graph.h"

namespace ingot {

// The tensor that has the same elements as this one, before any reshapes and transpositions.
ir::Value unshuffled(const ir::Graph& graph, ir::Value value);

// Those of an imported graph's tensors that are floating point, and not constant.
std::vector<ir::Output> find_activations(const ir::Graph& graph);

// The MatMuls and Convs of data with constant weights.
ir::Values find_weighted_products(const ir::Graph& graph);

// Whether the model has operators that round an activation to 8 bits.
bool rounds_activations(const ir::Graph& graph);

// The name of a plugin or a custom kernel in it that only a GPU can run. Empty if there is none.
std::string find_gpu_kernel(const ir::Graph& graph);

// Each distinct short_name, in order.
std::vector<std::string> short_names(const ir::Graph& graph, std::span<const int> origins);

}  // namespace ingot
