// Finds the tensors that a mask has been applied to, which must not be stored in 16 bits.
//
// A mask hides an element by making it hugely negative, such as -1e9 or the lowest float32. That would overflow fp16,
// and where a whole row is hidden, as in a batch that is padded on the left, a softmax would then give NaN. An example
// seldom has such a row, so masks are found from the graph and not from values.
#pragma once

#include <vector>

#include "compiler/ir/graph.h"

namespace ingot::passes {

// Returns the operands whose huge values would make the node's result huge too. A matmul's operands don't count, and
// nor does a copy's, because copies are made only to feed matmuls.
ir::Values magnitude_operands(const ir::Node& node);

// For each value, whether it may hold a mask's huge numbers. Those come from the model's own constants, or from an
// input that is added to scores on their way into a softmax or a maximum.
std::vector<bool> find_masked(const ir::Graph& graph);

}  // namespace ingot::passes
