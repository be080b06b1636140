#include "compiler/passes/quantize.h"

#include <algorithm>
#include <tuple>

#include "compiler/ir/axes.h"
#include "compiler/passes/linear.h"
#include "compiler/passes/rewrite.h"

namespace ingot::passes {
namespace {

using ir::MapOp;
using ir::QuantType;
using ir::Value;

// Returns the quantised value that the top of a calibrated range maps to. fp8 leaves headroom for larger values, since
// that costs a float type no precision.
float top_of_range(QuantType quant) {
  return quant == QuantType::int8 ? 127 : (quant == QuantType::uint8 ? 255 : 448 / 4);
}

bool is_maximum(const ir::Node& node) {
  return node.is<ir::Reduce>() && node.as<ir::Reduce>()->op == ir::ReduceOp::max;
}

std::vector<bool> find_non_negative(const ir::Graph& graph) {
  std::vector<bool> result(graph.size());
  const auto holds = [&](Value x) -> bool { return result[x]; };
  for (Value value = 0; value < graph.size(); ++value) {
    const ir::Node& node = graph[value];
    if (!is_float(node.dtype)) continue;
    if (const auto* constant = node.as<ir::Constant>()) {
      result[value] = constant->value.count() == 1 && constant->value.double_at(0) >= 0;
    } else if (const auto* view = node.as<ir::View>()) {
      result[value] = holds(node.operands[0]) && view->fill.value_or(0.0) >= ir::Scalar(0.0);
    } else if (is_maximum(node)) {
      Value cells = node.operands[0];  // Padding never wins.
      while (graph[cells].is<ir::View>()) cells = graph[cells].operands[0];
      result[value] = holds(cells);
    } else if (is_map(node, MapOp::max)) {
      result[value] = std::ranges::any_of(node.operands, holds);
    } else if (is_map(node, MapOp::cast, MapOp::min, MapOp::add, MapOp::mul, MapOp::div) || node.is<ir::Reduce>() ||
               node.is<ir::Concat>()) {
      result[value] = std::ranges::all_of(node.operands, holds);
    } else {
      result[value] = is_map(node, MapOp::abs, MapOp::exp, MapOp::sigmoid, MapOp::sqrt);
    }
  }
  return result;
}

struct Rounding {
  QuantType quant = QuantType::int8;
  float scale = 1;
  std::vector<float> smoothing;  // SmoothQuant's factors, if the layer has any.

  bool operator<(const Rounding& other) const {
    return std::tie(quant, scale, smoothing) < std::tie(other.quant, other.scale, other.smoothing);
  }
};

class Quantizer {
 public:
  Quantizer(const ir::Graph& old, const Formats& formats, std::span<const QuantizationChoice> layers)
      : old_(old), formats_(formats), users_(find_users(old)), graph_(ir::empty_like(old)), b_(graph_) {
    const std::vector<bool> non_negative = find_non_negative(old);
    for (const QuantizationChoice& layer : layers) {
      if (!layer.range) continue;
      QuantType quant = non_negative[layer.source] ? QuantType::uint8 : QuantType::int8;
      if (layer.layer.precision == Precision::fp8) quant = QuantType::e4m3;
      const Rounding rounding{quant, *layer.range / top_of_range(quant), layer.smoothing};
      layers_.emplace(layer.value, std::pair(layer.source, rounding));
      if (quant == QuantType::uint8 && old[layer.value].is<ir::Conv>()) residuals_.emplace(layer.source, rounding);
    }
    for (Value value = 0; value < old.size(); ++value) add(value);
    ir::copy_ports(old, renamed_, graph_);
  }

  ir::Graph take() { return std::move(graph_); }

 private:
  void add(Value value) {
    ir::Node node = old_[value];
    for (Value& operand : node.operands) {
      // If a residual connection reads the quantised tensor too, the unquantised one need not be stored at all.
      const auto shared = is_map(node, MapOp::add) ? residuals_.find(operand) : residuals_.end();
      const bool rounded = shared != residuals_.end() && formats_.precision_of(node) == Precision::int8;
      operand = rounded ? scaled(operand, shared->second) : renamed_[operand];
    }
    if (const auto found = layers_.find(value); found != layers_.end()) {
      const auto& [source, rounding] = found->second;
      node.operands[ir::kData] = through_views(old_[value].operands[ir::kData], source, scaled(source, rounding));
      b_.set_origins(node.origins);
      node.operands[ir::kWeights] = rounded_weights(node, rounding);
    }
    renamed_.push_back(graph_.size());
    graph_.nodes.push_back(std::move(node));
  }

  Value number(float value) {
    return b_.add_node(ir::Constant{ir::scalar_tensor(DType::f32, double{value}), true}, {}, DType::f32, {});
  }

  Value numbers(const std::vector<float>& values, const Dims& dims) {
    Tensor tensor(DType::f32, dims);
    std::ranges::copy(values, tensor.mutable_values<float>().begin());
    return b_.constant(tensor);
  }

  Value factor_of(const Rounding& rounding) {
    if (rounding.smoothing.empty()) return number(1 / rounding.scale);
    std::vector<float> factors = rounding.smoothing;
    for (float& factor : factors) factor = 1 / (factor * rounding.scale);
    return numbers(factors, {std::ssize(factors)});
  }

  // Repeats on `replacement` the views that lead from `source` to `view`.
  Value through_views(Value view, Value source, Value replacement) {
    if (view == source) return replacement;
    const ir::Node& node = old_[view];
    const Value operand = through_views(node.operands[0], source, replacement);
    return b_.add_node(node.op, {operand}, b_.dtype(operand), node.shape);
  }

  Value quantized(Value x, const Rounding& rounding) {
    const ir::Node& node = old_[x];
    const MapOp round = ir::rounding_to(rounding.quant);
    // Rounding is monotonic, so it can move ahead of a max pooling, whose input is then stored in 8 bits.
    if (is_maximum(node) && rounding.smoothing.empty()) {
      Value cells = node.operands[0];
      while (users_[cells].size() == 1 && old_[cells].is<ir::View>()) cells = old_[cells].operands[0];
      if (users_[cells].size() == 1 && cells != node.operands[0] && formats_.narrowed(old_[cells]) == DType::f16) {
        const Value inner = quantized(cells, rounding);
        b_.set_origins(node.origins);
        const Value windows = through_views(node.operands[0], cells, inner);
        return b_.map(round, {b_.add_node(node.op, {windows}, DType::f32, node.shape)});
      }
    }
    b_.set_origins(node.origins);
    // Saturating to uint8 already clamps at zero, so a ReLU can be dropped.
    const bool relu = rounding.quant == QuantType::uint8 && is_map(node, MapOp::max) &&
                      uniform_value(old_, node.operands[1]) == ir::Scalar(0.0);
    const Value exact = b_.cast(renamed_[relu ? node.operands[0] : x], DType::f32);
    return b_.map(round, {b_.mul(exact, factor_of(rounding))});
  }

  Value scaled(Value x, const Rounding& rounding) {
    const auto [entry, added] = scaled_.try_emplace({x, rounding});
    if (added) {
      const Value rounded = quantized(x, rounding);
      entry->second = b_.cast(b_.mul(rounded, number(rounding.scale)), old_[x].dtype);
    }
    return entry->second;
  }

  // Quantises the weights symmetrically, with a scale for each output channel.
  Value rounded_weights(const ir::Node& layer, const Rounding& data) {
    const QuantType quant = data.quant == QuantType::e4m3 ? QuantType::e4m3 : QuantType::int8;
    Value weights = layer.operands[ir::kWeights];
    const Shape shape = b_.shape(weights);
    std::vector<int> k_axes{0};
    if (layer.is<ir::Conv>()) {
      k_axes = ir::axes_between(1, b_.rank(weights));
    } else if (const std::optional<Access> matrix = shared_matrix(graph_, weights)) {
      weights = b_.view(matrix->value, {shape.end() - 2, shape.end()}, matrix->at);
    }
    weights = b_.cast(weights, DType::f32);
    if (!data.smoothing.empty()) weights = b_.mul(weights, numbers(data.smoothing, {std::ssize(data.smoothing), 1}));
    Value largest = b_.reduce(ir::ReduceOp::max, b_.map(MapOp::abs, {weights}), k_axes);
    largest = b_.map(MapOp::max, {largest, b_.scalar(DType::f32, 1e-30)});
    const Value scale = b_.div(largest, b_.scalar(DType::f32, quant == QuantType::e4m3 ? 448.0 : 127.0));
    const Value rounded = b_.map(ir::rounding_to(quant), {b_.div(weights, scale)});
    return b_.broadcast(b_.cast(b_.mul(rounded, scale), layer.dtype), shape);
  }

  const ir::Graph& old_;
  const Formats& formats_;
  std::vector<std::vector<Value>> users_;
  ir::Graph graph_;
  ir::Builder b_;
  std::vector<Value> renamed_;
  // The keys of these three are the old graph's values.
  std::map<Value, std::pair<Value, Rounding>> layers_;  // Each has its data's source.
  std::map<Value, Rounding> residuals_;
  std::map<std::pair<Value, Rounding>, Value> scaled_;
};

}  // namespace

ir::Graph quantize(ir::Graph graph, const Formats& formats, const Ranges& ranges) {
  if (ranges.empty()) return graph;
  return Quantizer(graph, formats, choose_quantization(graph, formats, ranges)).take();
}

}  // namespace ingot::passes
