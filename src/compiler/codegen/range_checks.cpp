#include "compiler/codegen/range_checks.h"

#include <algorithm>
#include <cmath>

#include "compiler/passes/analysis.h"

namespace ingot::codegen {
namespace {

using ir::MapOp;
using ir::Value;

// How far back a bound is looked for. It keeps the search short, and giving up only costs a check.
constexpr int kMostDepth = 6;
constexpr double kLargestFp16 = 65504;

// On which sides a tensor's finite values are known to lie within a 16-bit type's range.
struct Fit {
  bool below = false;
  bool above = false;

  Fit operator&(Fit other) const { return {below && other.below, above && other.above}; }
};

constexpr Fit kFits{true, true};

std::optional<double> uniform_number(const ir::Graph& graph, Value value) {
  const std::optional<ir::Scalar> scalar = passes::uniform_value(graph, value);
  const double* number = scalar ? std::get_if<double>(&*scalar) : nullptr;
  return number != nullptr ? std::optional(*number) : std::nullopt;
}

Fit fit_of_number(const ir::Scalar& scalar) {
  const auto* number = std::get_if<double>(&scalar);
  if (number == nullptr) return {};
  return std::isinf(*number) ? kFits : Fit{*number >= -kLargestFp16, *number <= kLargestFp16};
}

struct Bounds {
  const ir::Graph& graph;
  const Fusion& fusion;
  DType stored;

  Fit of_operand(Value value, int depth) const {
    if (const std::optional<ir::Scalar> number = passes::uniform_value(graph, value)) return fit_of_number(*number);
    // One that is stored in the same type has a check of its own if it needs one.
    const std::optional<ir::Storage>& storage = graph[value].storage;
    if (graph[value].dtype == stored || (fusion.stored[value] && storage && storage->dtype == stored)) return kFits;
    return depth < kMostDepth ? of(value, depth + 1) : Fit{};
  }

  Fit of(Value value, int depth) const {
    const ir::Node& node = graph[value];
    const auto operand = [&](size_t position) { return of_operand(node.operands[position], depth); };
    if (const auto* view = node.as<ir::View>()) return operand(0) & (view->fill ? fit_of_number(*view->fill) : kFits);
    if (node.is<ir::Gather>()) return operand(0);
    if (node.is<ir::Attention>()) return operand(2);  // It is an average of the values.
    if (const auto* reduce = node.as<ir::Reduce>()) {
      return reduce->op == ir::ReduceOp::min || reduce->op == ir::ReduceOp::max ? operand(0) : Fit{};
    }
    if (node.is<ir::Concat>()) {
      Fit all = kFits;
      for (size_t position = 0; position < node.operands.size(); ++position) all = all & operand(position);
      return all;
    }
    const auto* map = node.as<ir::Map>();
    if (map == nullptr) return {};
    switch (map->op) {
      case MapOp::copy:
      case MapOp::cast: return operand(0);
      case MapOp::select: return operand(1) & operand(2);
      case MapOp::min:
      case MapOp::max: return of_clamp(node, depth);
      case MapOp::sigmoid:
      case MapOp::tanh:
      case MapOp::erf:
      case MapOp::sin:
      case MapOp::cos: return kFits;
      default: return {};
    }
  }

  // A finite number bounds one side. A tensor that fits doesn't, since it may hold an infinity.
  Fit of_clamp(const ir::Node& node, int depth) const {
    Fit fit = of_operand(node.operands[0], depth) & of_operand(node.operands[1], depth);
    const bool bounded = std::ranges::any_of(node.operands, [&](Value x) {
      const std::optional<double> number = uniform_number(graph, x);
      return number && std::abs(*number) <= kLargestFp16;
    });
    (passes::is_map(node, MapOp::max) ? fit.below : fit.above) |= bounded;
    return fit;
  }
};

}  // namespace

bool may_overflow(const ir::Graph& graph, const Fusion& fusion, Value value) {
  const std::optional<ir::Storage>& storage = graph[value].storage;
  if (graph[value].dtype != DType::f32 || !storage || size_of(storage->dtype) != 2) return false;
  const Fit fit = Bounds{graph, fusion, storage->dtype}.of(value, 0);
  return !fit.below || !fit.above;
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
  if (!passes::is_map(graph[value], MapOp::to_int8) && !passes::is_map(graph[value], MapOp::to_uint8)) return false;
  const ir::Node& from = graph[graph[value].operands[0]];
  return !passes::is_map(from, MapOp::cast) || is_float(graph[from.operands[0]].dtype);
}

}  // namespace ingot::codegen
