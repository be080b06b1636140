#pragma once

#include <functional>

#include "compiler/ir/builder.h"

namespace ingot::passes {

// Applies an elementwise function to a tensor. If that is a concatenation, it is applied to each operand instead, where
// it fuses into the kernel that produces the operand. The concatenation can then still be in place.
ir::Value map_parts(ir::Builder& b, ir::Value x, const std::function<ir::Value(ir::Value)>& function);

}  // namespace ingot::passes
