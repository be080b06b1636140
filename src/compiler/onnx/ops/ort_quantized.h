#pragma once

#include "compiler/onnx/call.h"

namespace ingot::onnx {

// The real numbers that input `x` stands for, given the inputs that hold its scale and its optional zero point. Those
// are one number each, or one for each position along `axis`.
Term dequantized(Call& call, size_t x, size_t scale, size_t zero, int64_t axis = -1);

}  // namespace ingot::onnx
