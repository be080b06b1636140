// Chooses the products that run in 8 bits, and rounds their operands. It works on an imported graph, by its names.
#pragma once

#include "compiler/passes/formats.h"
#include "compiler/passes/precision_choices.h"

namespace ingot::passes {

// The operands become codes times a scale, for factor_out_scales to take apart.
ir::Graph quantize(ir::Graph graph, const Formats& formats, const Ranges& ranges);

// A product, and what is to become of it.
struct Product {
  ir::Value value = 0;
  Layer layer;
  ir::Value source = 0;        // What its data is a reshape or a transposition of.
  std::optional<float> range;  // If it is to be rounded.
  // If the channels of its data differ widely: the share of the range that each is rounded to.
  std::vector<float> shares;
};
std::vector<Product> find_products(const ir::Graph& graph, const Formats& formats, const Ranges& ranges);

}  // namespace ingot::passes
