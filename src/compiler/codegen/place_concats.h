// Concatenation in place: the kernels that produce a Concat's operands write them straight into the result.
#pragma once

#include "compiler/ir/graph.h"
#include "compiler/passes/formats.h"

namespace ingot::codegen {

// Takes a graph that has its buffers. Where that saves a kernel, or saves its readers choosing between the operands, a
// Concat is marked `in_place` and its operands are put inside it.
ir::Graph place_concats(ir::Graph graph, const passes::Formats& formats);

// Throws unless every element of a tensor that is in place lies where its operand's element does.
void verify_placement(const ir::Graph& graph);

}  // namespace ingot::codegen
