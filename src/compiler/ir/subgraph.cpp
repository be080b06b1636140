#include "compiler/ir/subgraph.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace ingot::ir {
namespace {

bool any_dimension_in(std::span<const Expr> exprs) {
  return std::ranges::any_of(exprs, [](const Expr& expr) {
    return std::ranges::any_of(symbols_of(expr), [](const Expr& symbol) { return !symbol.name().starts_with('$'); });
  });
}

}  // namespace

bool uses_dimensions(const Node& node) {
  if (const auto* index = node.as<Index>(); index != nullptr && any_dimension_in({&index->value, 1})) return true;
  if (const auto* view = node.as<View>(); view != nullptr && any_dimension_in(view->source)) return true;
  if (const auto* gather = node.as<Gather>(); gather != nullptr && any_dimension_in(gather->source)) return true;
  if (const auto* update = node.as<Update>(); update != nullptr && any_dimension_in(update->target)) return true;
  return any_dimension_in(node.shape);
}

std::vector<bool> find_self_contained(const Graph& graph) {
  std::vector<bool> contained;
  for (const Node& node : graph.nodes) {
    contained.push_back(!is_opaque(node) &&
                        std::ranges::all_of(node.operands, [&](Value operand) { return contained[operand]; }));
  }
  return contained;
}

Extract extract(const Graph& graph, const std::vector<Value>& parameters, const std::vector<Value>& results,
                const std::vector<Value>& effects, const std::function<bool(Value)>& is_outside) {
  const auto is_parameter = [&](Value value) { return std::ranges::find(parameters, value) != parameters.end(); };
  std::map<Value, Value> renamed;
  std::vector<Value> pending = parameters;
  pending.insert(pending.end(), results.begin(), results.end());
  pending.insert(pending.end(), effects.begin(), effects.end());
  while (!pending.empty()) {
    const Value value = pending.back();
    pending.pop_back();
    if (!renamed.emplace(value, 0).second || is_outside(value)) continue;
    pending.insert(pending.end(), graph[value].operands.begin(), graph[value].operands.end());
  }

  Extract cut;
  for (auto& [value, copy] : renamed) {
    copy = cut.graph.size();
    Node& node = cut.graph.nodes.emplace_back(graph[value]);
    if (!is_parameter(value) && is_outside(value)) {
      cut.captures.push_back(value);
      if (!node.is<Input>()) node = {Input{strformat("%{}", value)}, {}, node.dtype, node.shape};
    }
    for (Value& operand : node.operands) operand = renamed.at(operand);
  }
  for (const Value value : parameters) cut.graph.inputs.push_back(renamed.at(value));
  for (const Value value : cut.captures) cut.graph.inputs.push_back(renamed.at(value));
  for (const Value value : results) cut.graph.outputs.push_back({strformat("%{}", value), renamed.at(value)});
  return cut;
}

std::vector<Shape> shapes_of(const Graph& graph, std::span<const Value> values) {
  std::vector<Shape> shapes;
  shapes.reserve(values.size());
  for (const Value value : values) shapes.push_back(graph[value].shape);
  return shapes;
}

std::vector<Value> output_values(const Graph& graph) {
  std::vector<Value> values;
  values.reserve(graph.outputs.size());
  for (const Output& output : graph.outputs) values.push_back(output.value);
  return values;
}

std::vector<Assignment> bind_sizes(std::span<const Type> results, std::span<const Shape> shapes) {
  std::vector<Assignment> assignments;
  for (size_t i = 0; i < shapes.size(); ++i) {
    const Shape& formal = results[i].shape;
    if (formal.size() != shapes[i].size()) fail("{} and {} differ in rank", to_string(formal), to_string(shapes[i]));
    for (size_t axis = 0; axis < formal.size(); ++axis) {
      const Expr& size = shapes[i][axis];
      if (formal[axis] == size) continue;
      if (formal[axis].kind() != Expr::Kind::symbol) fail("{} is not {}", to_string(shapes[i]), to_string(formal));
      const auto known = std::ranges::find(assignments, formal[axis].name(), &Assignment::size);
      if (known == assignments.end()) {
        assignments.push_back({formal[axis].name(), size});
      } else if (known->value != size) {
        fail("two axes that start out equal become {} and {}", to_string(known->value), to_string(size));
      }
    }
  }
  return assignments;
}

}  // namespace ingot::ir
