#pragma once

#include "compiler/onnx/term.h"

namespace ingot::onnx {

// Where the first or the last of the least or greatest elements lies. The axis stays, with size 1.
Term position_of_extreme(const Term& x, ReduceOp op, int axis, bool last);

}  // namespace ingot::onnx
