#include <algorithm>

#include "compiler/ir/axes.h"
#include "compiler/passes/linear.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/quantized.h"
#include "compiler/passes/rewrite.h"

namespace ingot::passes {
namespace {

using ir::MapOp;
using ir::ReduceOp;
using ir::Value;

// The zero point's correction needs, for each element of the result, the sum of the weights that meet data and not
// padding. What this returns broadcasts to the result.
Value weight_sums(ir::Builder& b, const ir::Node& node, Value weights, const Shape& column_shape) {
  const auto* conv = node.as<ir::Conv>();
  if (conv == nullptr) {
    const Access matrix = shared_matrix(b.graph(), weights).value_or(Access{});
    const Shape shape = b.shape(weights);
    return b.reduce(ReduceOp::sum, b.view(matrix.value, {shape.end() - 2, shape.end()}, matrix.at), {0});
  }
  const auto padded = [](const ir::WindowAxis& axis) { return axis.pad_before > 0 || axis.pad_after > 0; };
  if (std::ranges::none_of(conv->window, padded)) {
    return b.reshape(b.reduce(ReduceOp::sum, weights, ir::axes_between(1, node.rank())), column_shape);
  }
  Shape plane = b.shape(node.operands[ir::kData]);
  plane[0] = plane[1] = 1;
  const std::vector operands{b.broadcast(b.scalar(DType::f32, 1.0), plane), b.reduce(ReduceOp::sum, weights, {1})};
  // The convolution is decomposed, because primitives keep these large sums in fp32 even if the image's size varies and
  // they are computed at run time.
  const Value table = b.conv(operands[0], operands[1], {conv->window});
  return ir::decompose(b, b.graph()[table], operands);
}

Value factor(ir::Builder& b, const ir::Node& node, const ScaledMatMul& scaled) {
  const auto* conv = node.as<ir::Conv>();
  const Value data = b.view(scaled.data.values.value, b.shape(node.operands[ir::kData]), scaled.data.values.at);
  const Value weights =
      b.view(scaled.weights.values.value, b.shape(node.operands[ir::kWeights]), scaled.weights.values.at);
  const Value accumulators = conv != nullptr ? b.conv(data, weights, *conv) : b.matmul(data, weights);

  Shape column_shape(conv != nullptr ? node.rank() - 1 : 1, 1);
  column_shape[0] = conv != nullptr ? node.shape[1] : node.shape.back();
  std::vector<Expr> at(node.rank());
  (conv != nullptr ? at.front() : at.back()) = ir::coordinate(0, column_shape[0]);
  const auto by_column = [&](const Access& x) { return b.view(x.value, column_shape, at_coordinates(x.at, at)); };
  const Value data_scale = by_column(scaled.data.scale);
  const Value scale = b.mul(data_scale, by_column(scaled.weights.scale));

  Value result = b.mul(accumulators, scale);
  if (scaled.data.zero) {
    const Value shift = b.mul(b.map(MapOp::neg, {by_column(*scaled.data.zero)}), scale);
    result = b.add(result, b.mul(weight_sums(b, node, weights, column_shape), shift));
  }
  return b.cast(result, node.dtype);
}

// Quantises by multiplying with the scale's reciprocal, because a division would cost more than all the rest of an
// epilogue. The result differs only next to a tie.
std::optional<Value> round_by_reciprocal(ir::Builder& b, Constants& constants, const ir::Node& node) {
  const ir::Node quotient = b.graph()[node.operands[0]];
  if (!is_map(quotient, MapOp::div)) return std::nullopt;
  const Access divisor = look_through_views(b.graph(), quotient.operands[1]);
  const auto* constant = b.graph()[divisor.value].as<ir::Constant>();
  if (constant == nullptr || !constant->in_memory || constants.contains(b.graph(), node.operands[0]))
    return std::nullopt;
  const Value reciprocal = b.div(b.scalar(node.dtype, 1.0), divisor.value);
  return b.map(node.as<ir::Map>()->op, {b.mul(quotient.operands[0], reciprocal)});
}

}  // namespace

ir::Graph factor_out_scales(const ir::Graph& graph, const Formats& formats) {
  Constants constants;
  return rewrite(graph, [&](ir::Builder& b, const ir::Node& node, Value /*old*/) -> std::optional<Value> {
    if (const auto* map = node.as<ir::Map>()) {
      const bool rounds = map->op == MapOp::round || ir::quant_type_of(map->op);
      return rounds && formats.narrowed(node) != node.dtype ? round_by_reciprocal(b, constants, node) : std::nullopt;
    }
    const std::optional<ScaledMatMul> scaled = as_scaled_matmul(b.graph(), constants, node);
    return scaled ? std::optional(factor(b, node, *scaled)) : std::nullopt;
  });
}

}  // namespace ingot::passes
