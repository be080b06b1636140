#include "compiler/codegen/range_checks.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/passes/analysis.h"

namespace ingot::codegen {
namespace {

using ir::MapOp;
using ir::Value;

// The search for a bound goes back this many nodes. Giving up only costs a run-time check.
constexpr int kMostDepth = 6;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
// A value that exceeds a 16-bit type's maximum by this factor still rounds to the maximum. The slack covers the
// rounding errors of float32 sums.
constexpr double kSlack = 1.0001;

// Where a tensor's finite values are known to lie. It may hold infinities and NaNs besides.
struct Interval {
  double low = -kInfinity;
  double high = kInfinity;

  double magnitude() const { return std::max(-low, high); }
};

Interval within(double magnitude) { return std::isnan(magnitude) ? Interval{} : Interval{-magnitude, magnitude}; }

Interval hull(Interval a, Interval b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

Interval range_of(DType narrow) { return within(narrow == DType::f16 ? 65504 : 0x1.fep127); }

std::optional<double> uniform_number(const ir::Graph& graph, Value value) {
  const std::optional<ir::Scalar> scalar = passes::uniform_value(graph, value);
  const double* number = scalar ? std::get_if<double>(&*scalar) : nullptr;
  return number != nullptr ? std::optional(*number) : std::nullopt;
}

Interval interval_of(const ir::Scalar& scalar) {
  const auto* number = std::get_if<double>(&scalar);
  if (number == nullptr) return {};
  return within(std::isfinite(*number) ? std::abs(*number) : 0);
}

bool is_within_one(const ir::Node& node) {
  return passes::is_map(node, MapOp::sigmoid, MapOp::tanh, MapOp::erf, MapOp::sin, MapOp::cos);
}

struct Bounds {
  const ir::Graph& graph;
  const Fusion& fusion;
  DType stored;

  Interval of_operand(Value value, int depth) const {
    if (const std::optional<ir::Scalar> number = passes::uniform_value(graph, value)) return interval_of(*number);
    const ir::Node& node = graph[value];
    if (is_within_one(node)) return within(1);
    // An operand that is stored in the same type fits that type, because it has its own check if it needs one.
    if (node.dtype == stored || (fusion.stored[value] && node.storage && node.storage->dtype == stored)) {
      return range_of(stored);
    }
    return depth < kMostDepth ? of(value, depth + 1) : Interval{};
  }

  Interval of(Value value, int depth) const {
    const ir::Node& node = graph[value];
    const auto operand = [&](size_t position) { return of_operand(node.operands[position], depth); };
    if (is_within_one(node) || node.dtype == DType::boolean) return within(1);
    if (!is_float(node.dtype)) return {};
    if (const auto* view = node.as<ir::View>()) return hull(operand(0), interval_of(view->fill.value_or(0.0)));
    if (node.is<ir::Gather>()) return operand(0);
    if (node.is<ir::Update>()) return operand(ir::Update::kUpdates);
    if (const auto* attention = node.as<ir::Attention>(); attention != nullptr && !attention->split) {
      return within(operand(ir::Attention::kValue).magnitude());  // It averages the values.
    }
    if (node.is<ir::Reduce>()) return of_reduction(node, operand(0));
    if (node.is<ir::Concat>()) {
      Interval all = within(0);
      for (size_t position = 0; position < node.operands.size(); ++position) all = hull(all, operand(position));
      return all;
    }
    const auto* map = node.as<ir::Map>();
    if (map == nullptr) return {};
    switch (map->op) {
      case MapOp::copy:
      case MapOp::cast: return operand(0);
      case MapOp::select: return hull(operand(1), operand(2));
      case MapOp::mul: return within(operand(0).magnitude() * operand(1).magnitude());
      case MapOp::div:
        return within(operand(0).magnitude() / std::abs(uniform_number(graph, node.operands[1]).value_or(0)));
      case MapOp::min:
      case MapOp::max: return of_clamp(node, hull(operand(0), operand(1)));
      default: return {};
    }
  }

  Interval of_reduction(const ir::Node& node, Interval terms) const {
    const ir::Reduce& reduce = *node.as<ir::Reduce>();
    if (reduce.op == ir::ReduceOp::min || reduce.op == ir::ReduceOp::max) return terms;
    if (reduce.op != ir::ReduceOp::sum) return {};
    double magnitude = terms.magnitude();
    for (const int axis : reduce.axes) magnitude *= static_cast<double>(graph[node.operands[0]].shape[axis].highest());
    return within(magnitude);
  }

  // Clamping against a finite number bounds one side. Clamping against a bounded tensor doesn't, since that may hold an
  // infinity.
  Interval of_clamp(const ir::Node& node, Interval either) const {
    for (const Value operand : node.operands) {
      const double number = uniform_number(graph, operand).value_or(kInfinity);
      if (!std::isfinite(number)) continue;
      (passes::is_map(node, MapOp::max) ? either.low : either.high) = number;
    }
    return either;
  }
};

}  // namespace

bool may_overflow(const ir::Graph& graph, const Fusion& fusion, Value value) {
  const std::optional<ir::Storage>& storage = graph[value].storage;
  if (graph[value].dtype != DType::f32 || !storage || size_of(storage->dtype) != 2) return false;
  const Interval interval = Bounds{graph, fusion, storage->dtype}.of(value, 0);
  return interval.magnitude() > kSlack * range_of(storage->dtype).high;
}

bool makes_infinities(const ir::Graph& graph, const ir::Node& node) {
  if (!is_float(node.dtype)) return false;
  if (const auto* view = node.as<ir::View>()) return view->fill && std::isinf(std::get<double>(*view->fill));
  if (std::ranges::any_of(node.operands, [&](Value x) { return std::isinf(uniform_number(graph, x).value_or(0)); })) {
    return true;
  }
  switch (node.as<ir::Map>()->op) {
    case MapOp::div: return uniform_number(graph, node.operands[1]).value_or(0) == 0;
    case MapOp::cast: return size_of(node.dtype) < 4 || graph[node.operands[0]].dtype == DType::f64;
    case MapOp::copy:
    case MapOp::neg:
    case MapOp::abs:
    case MapOp::floor:
    case MapOp::ceil:
    case MapOp::round:
    case MapOp::to_int8:
    case MapOp::to_uint8:
    case MapOp::to_e4m3:
    case MapOp::sqrt:
    case MapOp::sin:
    case MapOp::cos:
    case MapOp::tanh:
    case MapOp::erf:
    case MapOp::sigmoid:
    case MapOp::add:
    case MapOp::sub:
    case MapOp::mul:
    case MapOp::min:
    case MapOp::max:
    case MapOp::select: return false;
    default: return true;
  }
}

bool may_lose_nan(const ir::Graph& graph, Value value) {
  if (!passes::is_map(graph[value], MapOp::to_int8, MapOp::to_uint8)) return false;
  const ir::Node& from = graph[graph[value].operands[0]];
  return !passes::is_map(from, MapOp::cast) || is_float(graph[from.operands[0]].dtype);
}

}  // namespace ingot::codegen
