// The operators into which onnxruntime's optimiser fuses a layer and what follows it. They are taken apart again, since
// the passes do their own fusion.
#include "compiler/onnx/operators.h"

namespace ingot::onnx {
namespace {

// Input 0, plus the optional bias in input 1.
Term biased(Call& c, const Term& x) { return c.has_input(1) ? x + c.input(1, 1).widened() : x; }

Term gelu(Call& c, const Term& x) { return c.apply("Gelu", {x}); }

Term bias_gelu(Call& c, const Term& x) { return gelu(c, x + c.input(1, 1).widened()); }

Term fast_gelu(Call& c, const Term& x) {
  return c.apply("Gelu", {biased(c, x)}, {setting("approximate", std::string_view("tanh"))});
}

Term quick_gelu(Call& c, const Term& x) { return c.apply("Swish", {x}, {setting("alpha", c.real("alpha", 1.702F))}); }

Term fused_conv(Call& c) {
  Term y = std::get<Term>(c.forward("Conv", kNewestOpset, {c.input(0), c.input(1), c.item_or_none(2)})[0]);
  if (c.has_input(3)) y = y + c.input(3).broadcast(y.shape());
  if (!c.has("activation")) return y;
  const std::string_view name = c.choice("activation", {"Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Clip"});
  const std::vector<double> values =
      c.has("activation_params") ? c.real_list("activation_params") : std::vector<double>{};
  const size_t due = name == "LeakyRelu" ? 1 : (name == "HardSigmoid" || name == "Clip" ? 2 : 0);
  if (values.size() != due) fail("{} takes {} activation_params, but has {}", name, due, values.size());
  if (name == "Clip") return y.clamp(values[0], values[1]);
  Settings settings;
  for (size_t i = 0; i < due; ++i) settings.push_back(setting(i == 0 ? "alpha" : "beta", values[i]));
  return c.apply(name, {y}, settings);
}

Term fused_gemm(Call& c) {
  const Item y = c.forward("Gemm", kNewestOpset, c.items())[0];
  const std::string_view name =
      c.choice("activation", {"", "Elu", "HardSigmoid", "LeakyRelu", "ParametricSoftplus", "Relu", "ScaledTanh", "Selu",
                              "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  if (name.empty()) return std::get<Term>(y);
  Settings settings;
  for (const std::string_view attribute : {"activation_alpha", "activation_beta", "activation_gamma"}) {
    if (c.has(attribute)) settings.push_back(setting(attribute.substr(attribute.find('_') + 1), c.real(attribute)));
  }
  return c.apply(name, {y}, settings);
}

// With `batch_flag` the rows are the first axis, ahead of the batch.
Term matrices(Call& c, size_t i, std::string_view flag, std::string_view batch_flag) {
  Term x = c.input(i);
  const bool rows_first = c.flag(batch_flag);
  const bool transposed = c.flag(flag);
  if (x.rank() < 2) return x;
  if (rows_first) x = x.move_axis(0, x.rank() - 2);
  return transposed ? x.move_axis(x.rank() - 1, x.rank() - 2) : x;
}

Term fused_matmul(Call& c) {
  const Term a = matrices(c, 0, "transA", "transBatchA");
  const Term y = matmul(a, matrices(c, 1, "transB", "transBatchB"));
  const double alpha = c.real("alpha", 1);
  return alpha == 1 ? y : (y.widened() * alpha).cast(y.dtype());
}

// For those that onnxruntime had before the standard did.
Items as_standard(Call& c) { return c.forward(c.op_type(), kNewestOpset, c.items()); }

}  // namespace

Operators ort_fused_operators() {
  return {
      {"BiasGelu", on_floats<bias_gelu>},
      {"DequantizeLinear", as_standard},
      {"FastGelu", on_floats<fast_gelu>},
      {"FusedConv", fused_conv},
      {"FusedGemm", fused_gemm},
      {"FusedMatMul", fused_matmul},
      {"Gelu", on_floats<gelu>},
      {"GridSample", as_standard},
      {"QuantizeLinear", as_standard},
      {"QuickGelu", on_floats<quick_gelu>},
      {"Trilu", as_standard},
  };
}

}  // namespace ingot::onnx
