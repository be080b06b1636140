#pragma once

#include <map>
#include <optional>
#include <string>

#include "compiler/passes/analysis.h"

namespace ingot::passes {

// How a whole model uses its weights. A pass sees only one piece of the model, and asks this before it rearranges a
// weight in a way that would have the engine store it twice.
class WeightUses {
 public:
  // Takes each of the model's pieces in turn.
  void add(const ir::Graph& graph);

  // Whether more than one convolution has these weights.
  bool is_shared_by_convolutions(const ir::Graph& graph, ir::Value weights) const;
  // How many pieces have a linear layer with this matrix [K, N], which is given by its element at [$0, $1].
  int pieces_with_linear(const ir::Graph& graph, const Access& matrix, const Shape& shape) const;

 private:
  std::map<std::string, int> convolutions_;
  std::map<std::string, int> linear_weights_;
};

}  // namespace ingot::passes
