// Evaluates a large constant in parts, so that neither it nor what it is made from is ever in memory as a whole.
#pragma once

#include <functional>

#include "base/tensor.h"
#include "compiler/ir/graph.h"

namespace ingot {

// A range along one axis of a value, and all of its other axes.
struct Slab {
  Tensor elements;
  int axis = 0;
  int64_t first = 0;

  // Calls `copy` for each run of its elements that is contiguous in a value with these dims. All three count elements.
  void for_each_run(const Dims& whole, const std::function<void(int64_t from, int64_t to, int64_t count)>& copy) const;
};

// Gives what `evaluate_constant` does, in slabs of about `most_elements`, or whole if cutting it would repeat work.
// The pages of mapped files that it has read are released as it goes.
void evaluate_in_slabs(const ir::Graph& graph, ir::Value value, int64_t most_elements,
                       const std::function<void(const Slab&)>& visit);

}  // namespace ingot
