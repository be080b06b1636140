#pragma once

#include "base/origin.h"
#include "compiler/onnx/proto.h"

namespace ingot::onnx {

// A node in a function's body or a subgraph is named under its `parent`. It has the parent's torch module unless it
// names its own.
Origin origin_of(const NodeProto& node, const Origin* parent);

}  // namespace ingot::onnx
