// Questions about an imported graph, for the commands that look after its precision.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "compiler/ir/graph.h"
#include "compiler/stored_tensors.h"

namespace ingot {

// Follows a value back through reshapes, transpositions and copies, to the first tensor that has the same elements.
ir::Value before_reshapes(const ir::Graph& graph, ir::Value value);

// Those of an imported graph's tensors that are floating point, and not constant.
std::vector<ir::Output> find_activations(const ir::Graph& graph);

struct StoredActivation {
  std::string name;
  const StoredTensor* stored = nullptr;
};
using StoredActivations = std::map<ir::Value, StoredActivation>;

// The model's tensors that a plan keeps in memory, given what it stores. Stored values that are no tensor of the model,
// such as a kernel's statistics of rows, are left out.
StoredActivations find_stored_activations(const ir::Graph& graph, const std::vector<StoredTensor>& stored);

// Returns the MatMuls and Convs that multiply an activation by constant weights.
ir::Values find_weighted_layers(const ir::Graph& graph);

// For each layer whose operands are both dequantised, by its origin: whether the 8-bit kernels can take their scales.
std::map<int, bool> find_layers_with_scales(const ir::Graph& graph);

// Whether the model has operators that round an activation to 8 bits.
bool rounds_activations(const ir::Graph& graph);

// The name of a plugin or a custom kernel in it that only a GPU can run. Empty if there is none.
std::string find_gpu_kernel(const ir::Graph& graph);

// Each distinct short_name, in order.
std::vector<std::string> short_names(const ir::Graph& graph, std::span<const int> origins);

}  // namespace ingot
