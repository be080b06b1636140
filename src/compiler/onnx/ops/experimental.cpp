// Operators of the standard domain that the standard has dropped or never had. Converters still write them, and
// onnxruntime defines them.
#include "compiler/onnx/operators.h"

namespace ingot::onnx {
namespace {

Term affine(Call& c, const Term& x) { return x * c.real("alpha", 1) + c.real("beta", 0); }

Term scaled_tanh(Call& c, const Term& x) { return c.real("alpha") * (x * c.real("beta")).map(MapOp::tanh); }

Term parametric_softplus(Call& c, const Term& x) { return c.real("alpha") * c.apply("Softplus", {x * c.real("beta")}); }

Term image_scaler(Call& c, const Term& x) {
  const Term scaled = x * c.real("scale", 1);
  if (!c.has("bias")) return scaled;
  const std::vector<double> bias = c.real_list("bias");
  return scaled + c.add_constant(Tensor::from_doubles(x.dtype(), {std::ssize(bias)}, bias)).aligned_with(x, 1);
}

// `border` is the left, top, right and bottom margins. `scale` is the result's height and width, in place of the last
// two.
Term crop(Call& c) {
  Term x = c.input(0, 4);
  const Dims border = c.integer_list("border");
  const Dims sizes = c.integer_list("scale", Dims{});
  if (border.size() != 4 || (!sizes.empty() && sizes.size() != 2)) fail("it needs 4 borders, and 2 sizes or none");
  for (int i = 0; i < 2; ++i) {
    const int64_t before = border[1 - i];
    const Expr after = sizes.empty() ? Expr(border[3 - i]) : x.dim(2 + i) - before - sizes[i];
    const Expr kept = x.dim(2 + i) - before - after;
    for (const Expr& size : {Expr(before), after, kept}) x.builder().expect_not_negative(size);
    x = x.slice(2 + i, before, kept);
  }
  return x;
}

Items simplified_layer_norm(Call& c) { return c.forward("RMSNormalization", kNewestOpset, c.items()); }

}  // namespace

Operators experimental_operators() {
  return {
      {"Affine", on_floats<affine>},
      {"Crop", crop},
      {"ImageScaler", on_floats<image_scaler>},
      {"ParametricSoftplus", on_floats<parametric_softplus>},
      {"ScaledTanh", on_floats<scaled_tanh>},
      {"SimplifiedLayerNormalization", simplified_layer_norm},
  };
}

}  // namespace ingot::onnx
