// Cuts a graph at its control nodes, into pieces without any and the host's steps between them.
// Passes and code generation see only the pieces.
#pragma once

#include <map>

#include "compiler/ir/graph.h"

namespace ingot {

struct Piece {
  ir::Graph graph;
  std::vector<int> inputs;  // These two have a buffer for each of the graph's inputs and outputs.
  std::vector<int> outputs;
  std::map<int, int> sizes;  // For each dimension that is on the device by now, the buffer that holds it.
  std::vector<int> origins;  // The graph has only those that it uses. These are the model's numbers for them.

  std::vector<int> in_model(std::vector<int> own_origins) const {
    for (int& origin : own_origins) origin = origins[origin];
    return own_origins;
  }
};

struct Partition {
  std::vector<Piece> pieces;
  // It has the dimensions, the origins, the ports, the steps, and the buffers that those and the pieces refer to, with
  // no offsets in the arena yet. A segment's `first` is the index of a piece, and the offset of a buffer in the state
  // is the index of its tensor.
  Function outline;
};

// A graph without control nodes gives one piece. Sizes stay on a GPU only if that leaves the host no steps to take.
Partition partition(const ir::Graph& graph, Backend backend);

}  // namespace ingot
