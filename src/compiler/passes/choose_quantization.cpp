// Decides which layers run in 8 bits, and with which range.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "compiler/passes/linear.h"
#include "compiler/passes/quantize.h"
#include "compiler/passes/quantized.h"
#include "compiler/passes/ranges.h"

namespace ingot::passes {
namespace {

using ir::Value;

// Whether 8 bits gain more than the rounding and the scales cost. An 8-bit MMA takes 32 channels, which are loaded 16
// at a time. A small layer is bound by latency in any precision. A layer with few rows gains only by reading fewer
// bytes of weights, so it must have many.
bool gains_from_8_bits(const ir::Graph& graph, Constants& constants, const ir::Node& node, const SymbolValues& sizes) {
  if (!Formats::has_gemm(graph, node) ||
      constants.contains(graph, look_through_views(graph, node.operands[ir::kData]).value)) {
    return false;
  }
  const bool conv = node.is<ir::Conv>();
  const Shape& right = graph[node.operands[ir::kWeights]].shape;
  const std::optional<Access> matrix =
      conv ? Access{node.operands[ir::kWeights]} : shared_matrix(graph, node.operands[ir::kWeights]);
  if (!matrix || !constants.contains(graph, matrix->value)) return false;
  const Expr channels = conv ? right[1] : right.end()[-2];
  const Expr columns = conv ? right[0] : right.back();
  const Expr weights = conv ? product(right) : channels * columns;
  if (!weights.is_constant() || channels.value() < 32 || channels.value() % 16 != 0) return false;
  const int64_t rows = evaluate(product(node.shape), sizes) / columns.value();
  return weights.value() >= (rows >= 32 ? 1 << 12 : 1 << 18);
}

int64_t flops_of(const ir::Graph& graph, const ir::Node& node, const SymbolValues& sizes) {
  const Shape& right = graph[node.operands[ir::kWeights]].shape;
  Expr k = node.is<ir::Conv>() ? product(std::span(right).subspan(1)) : right.end()[-2];
  if (node.is<ir::Attention>())
    return 2 * evaluate(product(std::span(node.shape).first(3)) * k * (right[3] + node.shape[3]), sizes);
  return 2 * evaluate(product(node.shape) * k, sizes);
}

// Whether `view` is `source`, or views of it that leave the last axis as it is.
bool keeps_channels(const ir::Graph& graph, Value view, Value source) {
  for (; view != source; view = graph[view].operands[0]) {
    const ir::Node& node = graph[view];
    if (!node.is<ir::View>()) return false;
    const Shape& from = graph[node.operands[0]].shape;
    if (from.empty() || from.back() != node.shape.back()) return false;
    if (node.as<ir::View>()->source.back() != ir::coordinate(node.rank() - 1, node.shape.back())) return false;
  }
  return true;
}

// SmoothQuant with alpha = 0.5. The precision that a channel of the data gains is lost by its row of the weights, and
// the square root splits the loss evenly.
void smooth_channels(const std::vector<float>& channels, QuantizationChoice& choice) {
  const float peak = std::ranges::max(channels);
  choice.range = peak;
  for (const float channel : channels) choice.smoothing.push_back(std::sqrt(channel) / std::sqrt(peak));
}

}  // namespace

std::vector<QuantizationChoice> choose_quantization(const ir::Graph& graph, const Formats& formats,
                                                    const Ranges& ranges) {
  std::multimap<Value, std::string> names;
  for (const ir::Output& tensor : graph.tensors) names.emplace(tensor.value, tensor.name);
  const SymbolValues sizes = tuned_sizes(graph);
  Constants constants;
  std::vector<QuantizationChoice> layers;
  for (Value value = 0; value < graph.size(); ++value) {
    const ir::Node& node = graph[value];
    if (!node.is<ir::MatMul>() && !node.is<ir::Conv>() && !node.is<ir::Attention>()) continue;
    if (!is_float(node.dtype) || node.origins.empty() || constants.contains(graph, value)) continue;
    const Precision wanted = formats.precision_of(node);
    layers.push_back({value, {node.origins[0], flops_of(graph, node, sizes)}, node.operands[ir::kData]});
    QuantizationChoice& found = layers.back();
    found.layer.precision = is_quantized(wanted) ? Precision::fp16 : wanted;
    if (const std::optional<ScaledMatMul> scaled = as_scaled_matmul(graph, constants, node)) {
      const Precision own = precision_for(scaled->quant);
      if (formats.target.backend == Backend::cpu || formats.has_tensor_cores(own)) found.layer.precision = own;
      continue;
    }
    if (node.is<ir::Attention>() || !gains_from_8_bits(graph, constants, node, sizes)) continue;

    // A slice or a padding lies within the range of what it is taken from.
    for (Value x = node.operands[ir::kData];; x = graph[x].operands[0]) {
      const auto [first, end] = names.equal_range(x);
      for (auto name = first; name != end; ++name) found.layer.tensors.push_back(name->second);
      const auto* view = graph[x].as<ir::View>();
      if (view == nullptr || view->fill.value_or(0.0) != ir::Scalar(0.0)) break;
      const bool rearranges = !view->fill && product(graph[x].shape) == product(graph[graph[x].operands[0]].shape);
      if (found.source == x && rearranges) found.source = graph[x].operands[0];
    }
    const auto name =
        std::ranges::find_if(found.layer.tensors, [&](const std::string& x) { return ranges.contains(x); });
    if (!is_quantized(wanted) || name == found.layer.tensors.end()) continue;
    if (formats.target.backend == Backend::cuda && !formats.has_tensor_cores(wanted)) {
      fail("{} has no {} tensor cores; use int8 or fp16", formats.target.name, name_of(wanted));
    }
    const auto& [range, channels] = ranges.at(*name);
    if (!std::isfinite(range) || range < 0) fail("the range of '{}' is {}, which no scale can cover", *name, range);
    // A tensor that was zero throughout calibration gives no scale, so its layer isn't quantised.
    if (range < 1e-30F) continue;
    found.range = range;
    found.layer.precision = wanted;
    const Value data = node.operands[ir::kData];
    const Value named = std::ranges::find(graph.tensors, *name, &ir::Output::name)->value;
    if (channels && wanted == Precision::int8 && node.is<ir::MatMul>() && keeps_channels(graph, data, found.source) &&
        keeps_channels(graph, data, named)) {
      smooth_channels(range_of_each_channel(*channels, graph[data].shape.back().value(), *name), found);
    }
  }
  return layers;
}

}  // namespace ingot::passes
