// The operators that differ before opset 7, each written in terms of its later form.
#include <algorithm>
#include <array>

#include "compiler/onnx/operators.h"

namespace ingot::onnx {
namespace {

Items as_modern(Call& c, Items inputs, const Settings& settings = {}) {
  return c.forward(c.op_type(), kFirstModernOpset, std::move(inputs), settings);
}

// Only the second operand broadcasts. Its axes match those of the first from `axis` on, or else the last ones.
Items binary(Call& c) {
  const Term a = c.input(0);
  const Term b = c.input(1);
  const bool has_axis = c.flag("broadcast") && c.has("axis") && product(b.shape()) != 1;
  c.ignore("axis");
  return as_modern(c, {a, has_axis ? b.aligned_with(a, axis_in(c.integer("axis"), a.rank())) : b});
}

// ONNX's own converter also reads a node without `is_test` as one for inference.
Items for_inference(Call& c) {
  if (!c.flag("is_test", true)) fail("is_test=0 asks for training; export the model in evaluation mode");
  return as_modern(c, c.items());
}

Items recurrent(Call& c) {
  c.ignore("output_sequence");  // It only allows the first output to be left out.
  return as_modern(c, c.items());
}

Items gemm(Call& c) {
  c.ignore("broadcast");
  return as_modern(c, c.items());
}

// There is one slope, or one for each channel.
Items parametric_relu(Call& c) {
  const Term x = c.input(0);
  const Term slope = c.input(1);
  return as_modern(c, {x, slope.rank() == 1 && x.rank() > 1 ? slope.aligned_with(x, 1) : slope});
}

Items cast(Call& c) {
  if (c.opset() >= 6) return as_modern(c, c.items());
  // These are in the order of their numbers.
  static constexpr auto kNames =
      std::to_array<std::string_view>({"UNDEFINED", "FLOAT", "UINT8", "INT8", "UINT16", "INT16", "INT32", "INT64",
                                       "STRING", "BOOL", "FLOAT16", "DOUBLE", "UINT32", "UINT64"});
  const auto* found = std::ranges::find(kNames, c.text("to"));
  if (found == kNames.end()) fail("'{}' is not an element type", c.text("to"));
  return as_modern(c, c.items(), {setting("to", int64_t{found - kNames.begin()})});
}

Items concatenate(Call& c) { return as_modern(c, c.items(), {setting("axis", c.integer("axis", 1))}); }

Items pad(Call& c) {
  return as_modern(c, c.items(), {setting("pads", c.integer_list(c.opset() < 2 ? "paddings" : "pads"))});
}

Items reshape(Call& c) {
  if (c.opset() >= 5) return as_modern(c, c.items());
  const Dims shape = c.integer_list("shape");
  return as_modern(c, {c.input(0), c.add_sizes({shape.begin(), shape.end()})});
}

Items selu(Call& c) {
  if (c.opset() >= 6) return as_modern(c, c.items());
  return as_modern(c, c.items(),
                   {setting("alpha", c.real("alpha", 1.6732F)), setting("gamma", c.real("gamma", 1.0507F))});
}

Items tile(Call& c) {
  if (c.opset() >= 6) return as_modern(c, c.items());
  const Term x = c.input(0);
  std::vector<Expr> repeats(x.rank(), 1);
  const int axis = axis_in(c.size(2).value(), x.rank());
  repeats[axis] = c.size(1);
  return as_modern(c, {x, c.add_sizes(repeats)});
}

Items upsample(Call& c) {
  const std::vector scales{1.0, 1.0, c.real("height_scale"), c.real("width_scale")};
  const std::string_view mode = c.choice("mode", {"nearest", "bilinear"}) == "nearest" ? "nearest" : "linear";
  return as_modern(c, {c.input(0, 4)}, {setting("scales", scales), setting("mode", mode)});
}

}  // namespace

Operators old_opset_operators() {
  return {
      {"Add", binary},
      {"And", binary},
      {"BatchNormalization", for_inference},
      {"Cast", cast},
      {"Concat", concatenate},
      {"Div", binary},
      {"Dropout", for_inference},
      {"Equal", binary},
      {"GRU", recurrent},
      {"Gemm", gemm},
      {"Greater", binary},
      {"LSTM", recurrent},
      {"Less", binary},
      {"Mul", binary},
      {"Or", binary},
      {"PRelu", parametric_relu},
      {"Pad", pad},
      {"Pow", binary},
      {"RNN", recurrent},
      {"Reshape", reshape},
      {"Selu", selu},
      {"Sub", binary},
      {"Tile", tile},
      {"Upsample", upsample},
      {"Xor", binary},
  };
}

}  // namespace ingot::onnx
