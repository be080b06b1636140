// How device code spells the graph's numbers and elementwise operations.
#pragma once

#include <span>
#include <string>

#include "compiler/ir/graph.h"

namespace ingot::codegen {

// Spells a number in the type that arithmetic on `dtype` is done in.
std::string literal(DType dtype, const ir::Scalar& value);

// `from` is the dtype of the last operand. `fast` allows approximations that suit 16-bit results.
std::string spell(ir::MapOp op, DType from, DType to, std::span<const std::string> operands, bool fast);

std::string spell(ir::ReduceOp op, const std::string& a, const std::string& b);

}  // namespace ingot::codegen
