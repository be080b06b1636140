// Recognises a matmul whose right operand is one matrix for the whole batch, as in a linear layer.
#pragma once

#include "compiler/passes/analysis.h"

namespace ingot::passes {

// If the whole batch shares one matrix, returns that matrix's element at the coordinates [$0, $1].
inline std::optional<Access> shared_matrix(const ir::Graph& graph, ir::Value right) {
  const Shape& shape = graph[right].shape;
  const int batch_axes = graph[right].rank() - 2;
  const Access access = look_through_views(graph, right);
  for (int axis = 0; axis < batch_axes; ++axis) {
    if (uses_axis(access.at, axis)) return std::nullopt;
  }
  std::vector<Expr> at(batch_axes);
  at.push_back(ir::coordinate(0, shape[batch_axes]));
  at.push_back(ir::coordinate(1, shape[batch_axes + 1]));
  return Access{access.value, at_coordinates(access.at, at)};
}

}  // namespace ingot::passes
