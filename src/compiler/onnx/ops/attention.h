#pragma once

#include "compiler/onnx/term.h"

namespace ingot::onnx {

// From [B, S, H * D] to [B, H, S, D], and back.
Term split_heads(const Term& x, int64_t heads);
Term merge_heads(const Term& x);

}  // namespace ingot::onnx
