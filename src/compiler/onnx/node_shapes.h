// Describes a node's window and shapes for its Origin. They are what tells two nodes of one operator apart, to someone
// who writes a kernel for them.
#pragma once

#include "compiler/onnx/call.h"

namespace ingot::onnx {

// Both take a node that has been translated, and so is known to be valid.
std::string describe_window(const NodeProto& node, const Attributes& attributes, const Items& inputs);
std::string describe_shapes(const Items& inputs, const Items& outputs);

}  // namespace ingot::onnx
