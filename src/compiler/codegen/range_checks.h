// Says where a kernel must check that a value fits the narrow type that it gets. kernels/common/range_checks.h has the
// checks themselves.
#pragma once

#include "compiler/codegen/fusion.h"

namespace ingot::codegen {

// Whether storing the tensor may turn a finite float32 into an infinity of 16 bits. A tensor that has 16 bits in the
// model itself overflows in PyTorch too, and isn't checked.
bool may_overflow(const ir::Graph& graph, const Fusion& fusion, ir::Value value);

// Whether an elementwise node or a view may give an infinity from finite operands, short of overflowing float32.
bool makes_infinities(const ir::Graph& graph, const ir::Node& node);

// Whether the node rounds a value that may be NaN to an 8-bit integer, where the NaN would silently become 0.
bool may_lose_nan(const ir::Graph& graph, ir::Value value);

}  // namespace ingot::codegen
