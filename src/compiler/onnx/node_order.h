// ONNX asks for nodes in topological order, but tools that edit a graph often append theirs at the end.
#pragma once

#include "compiler/onnx/proto.h"

namespace ingot::onnx {

// Moves each node that comes too late to just before its first reader, in subgraphs and functions too. Nodes that are
// in order stay so. A cycle remains, for the importer to refuse.
void sort_nodes(ModelProto& model);

}  // namespace ingot::onnx
