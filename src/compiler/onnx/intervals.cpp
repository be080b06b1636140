#include "compiler/onnx/intervals.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace ingot::onnx {
namespace {

using ir::MapOp;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr Interval kAnything{-kInfinity, kInfinity};
// A larger constant is a weight, which isn't worth reading.
constexpr int64_t kMostScanned = 1 << 16;

Interval hull(Interval a, Interval b) { return {std::min(a.lowest, b.lowest), std::max(a.highest, b.highest)}; }
Interval operator+(Interval a, Interval b) { return {a.lowest + b.lowest, a.highest + b.highest}; }
Interval operator-(Interval a) { return {-a.highest, -a.lowest}; }

Interval operator*(Interval a, Interval b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [lowest, highest] = std::minmax(
      {times(a.lowest, b.lowest), times(a.lowest, b.highest), times(a.highest, b.lowest), times(a.highest, b.highest)});
  return {lowest, highest};
}

Interval of_size(const Expr& size) { return {static_cast<double>(size.lowest()), static_cast<double>(size.highest())}; }

Interval of_constant(const Tensor& tensor) {
  if (tensor.count() > kMostScanned) return kAnything;
  Interval result;
  for (int64_t i = 0; i < tensor.count(); ++i) {
    const Interval element{tensor.double_at(i), tensor.double_at(i)};
    result = i == 0 ? element : hull(result, element);
  }
  return result;
}

Interval of_map(MapOp op, std::span<const Interval> x) {
  const Interval a = x.front();
  const Interval b = x.back();
  switch (op) {
    case MapOp::copy:
    case MapOp::cast: return a;
    case MapOp::neg: return -a;
    case MapOp::abs: return {std::max({a.lowest, -a.highest, 0.0}), std::max(-a.lowest, a.highest)};
    case MapOp::floor:
    case MapOp::ceil:
    case MapOp::round: return {std::floor(a.lowest), std::ceil(a.highest)};
    case MapOp::sqrt: return {std::sqrt(std::max(a.lowest, 0.0)), std::sqrt(std::max(a.highest, 0.0))};
    case MapOp::sigmoid: return {0, 1};
    case MapOp::add: return a + b;
    case MapOp::sub: return a + -b;
    case MapOp::mul: return a * b;
    case MapOp::div: return b.lowest > 0 || b.highest < 0 ? a * Interval{1 / b.highest, 1 / b.lowest} : kAnything;
    case MapOp::rem: return Interval{a.lowest < 0 ? -1.0 : 0.0, 1} * Interval{0, std::max(-b.lowest, b.highest)};
    case MapOp::min: return {std::min(a.lowest, b.lowest), std::min(a.highest, b.highest)};
    case MapOp::max: return {std::max(a.lowest, b.lowest), std::max(a.highest, b.highest)};
    case MapOp::select: return hull(x[1], x[2]);
    default: return kAnything;
  }
}

// Returns the interval of a reduction over up to `count` elements. There is at least one, except in a sum.
Interval of_reduction(ir::ReduceOp op, Interval element, const Expr& count) {
  if (op == ir::ReduceOp::prod) return kAnything;
  return op == ir::ReduceOp::sum ? element * hull({}, of_size(count)) : element;
}

// Returns the interval of a node's result as if its dtype could hold any number.
Interval of_operation(const ir::Graph& graph, const ir::Node& node, std::span<const Interval> x) {
  const auto extent = [&](size_t operand, int axis) { return graph[node.operands[operand]].shape[axis]; };
  if (const auto* constant = node.as<ir::Constant>()) return of_constant(constant->value);
  if (const auto* index = node.as<ir::Index>()) return of_size(index->value);
  if (const auto* map = node.as<ir::Map>()) return of_map(map->op, x);
  if (const auto* view = node.as<ir::View>()) {
    return view->fill ? hull(x[0], of_constant(ir::scalar_tensor(node.dtype, *view->fill))) : x[0];
  }
  if (const auto* reduce = node.as<ir::Reduce>()) {
    Expr count = 1;
    for (const int axis : reduce->axes) count = count * extent(0, axis);
    return of_reduction(reduce->op, x[0], count);
  }
  if (const auto* scan = node.as<ir::Scan>()) return of_reduction(scan->op, x[0], extent(0, scan->axis));
  if (const auto* scatter = node.as<ir::Scatter>()) {
    const Interval updates =
        scatter->op ? of_reduction(*scatter->op, x[ir::Scatter::kUpdates], extent(ir::Scatter::kIndices, 1))
                    : x[ir::Scatter::kUpdates];
    return scatter->op == ir::ReduceOp::sum ? x[0] + updates : hull(x[0], updates);
  }
  if (node.is<ir::Sort>()) return hull({}, of_size(extent(0, 1)));
  if (node.is<ir::Gather>() || node.is<ir::Check>()) return x[0];
  if (!node.is<ir::Concat>()) return kAnything;
  Interval result = x[0];
  for (const Interval part : x) result = hull(result, part);
  return result;
}

}  // namespace

Interval interval_of(const ir::Graph& graph, const ir::Node& node, std::span<const Interval> earlier) {
  if (node.dtype == DType::boolean) return {0, 1};
  std::vector<Interval> operands;
  operands.reserve(node.operands.size());
  for (const ir::Value operand : node.operands) operands.push_back(earlier[operand]);
  const Interval result = of_operation(graph, node, operands);
  if (!(result.lowest <= result.highest)) return kAnything;
  if (is_float(node.dtype)) return result;
  // An integer that may leave its type may wrap to any value.
  const Interval whole{std::floor(result.lowest), std::ceil(result.highest)};
  const auto limit = [&](ir::ReduceOp op) {
    return ir::scalar_tensor(node.dtype, identity_of(op, node.dtype)).double_at(0);
  };
  const Interval all{limit(ir::ReduceOp::max), limit(ir::ReduceOp::min)};
  return all.lowest <= whole.lowest && whole.highest <= all.highest ? whole : all;
}

}  // namespace ingot::onnx
