// Reads the text that `ir::to_string` and `compile --dump` write, so that a test can spell its graph:
//
//   dimension N = 1..4..8
//   %x = input 'x' : float32[N,16] stored as float16 strides [16,1]  # the origins' names
//   %w = constant : float32[16,32]
//   %y = matmul (%x, %w)
//   output 'y' = %y
//
// Handwritten text may take some liberties:
//  - A value may have any name, and an input without a name in quotes is called as its value is.
//  - The type may be left out wherever the operands decide it.
//  - An elementwise operation without a type broadcasts its operands, and a number may stand for one: `max (%y, 0)`.
//  - A constant may list its elements, as in `constant 1 2 3 : int32[3]`.
//  - `output %y` names the output as its value is, and a line that starts with // is a comment.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "compiler/ir/external.h"

namespace ingot::test {

// What the text leaves out.
struct GraphExtras {
  // Gives the elements of each constant that lists none, in the text's order. By default they are seeded and random.
  std::function<Tensor(DType, const Dims&)> elements;
  std::vector<ir::ExternalKernel> kernels;  // Those of the External nodes, which are found by name.
};

// The graph isn't verified, so that a test can write a broken one. An error quotes the line that can't be read.
ir::Graph parse_graph(std::string_view text, const GraphExtras& extras = {});

}  // namespace ingot::test
