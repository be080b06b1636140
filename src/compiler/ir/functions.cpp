#include "compiler/ir/functions.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace ingot::ir {
namespace {

Graph extract_function(const Graph& model, int index) {
  const auto is_own = [&](Value value) { return model[value].function == index; };
  std::vector<bool> needed(model.size());
  for (Value value = model.size() - 1; value >= 0; --value) {
    // The first function's number is also that of constants that belong to others. It takes them along unused.
    needed[value] = needed[value] || is_own(value);
    if (!needed[value]) continue;
    for (const Value operand : model[value].operands) needed[operand] = true;
  }

  Graph graph{.dimensions = model.functions[index].dimensions,
              .origins = model.origins,
              .conditions = model.functions[index].conditions,
              .state = model.state};
  std::vector<Value> renamed(model.size());
  for (Value value = 0; value < model.size(); ++value) {
    if (!needed[value]) continue;
    renamed[value] = graph.size();
    for (Value& operand : graph.nodes.emplace_back(model[value]).operands) operand = renamed[operand];
  }
  const auto take = [&](const Values& all, Values& own) {
    for (const Value value : all) {
      if (is_own(value)) own.push_back(renamed[value]);
    }
  };
  const auto take_named = [&](const std::vector<Output>& all, std::vector<Output>& own) {
    for (const Output& one : all) {
      if (is_own(one.value)) own.push_back({one.name, renamed[one.value], one.state});
    }
  };
  take(model.inputs, graph.inputs);
  take(model.checks, graph.checks);
  take_named(model.outputs, graph.outputs);
  take_named(model.tensors, graph.tensors);
  return graph;
}

}  // namespace

void add_function(Graph& model, NamedGraph function) {
  Graph& graph = function.graph;
  const Value shift = model.size();
  for (Node& node : graph.nodes) {
    for (Value& operand : node.operands) operand += shift;
    node.function = static_cast<int>(model.functions.size());
    model.nodes.push_back(std::move(node));
  }
  for (const Value input : graph.inputs) model.inputs.push_back(input + shift);
  for (const Value check : graph.checks) model.checks.push_back(check + shift);
  for (Output& output : graph.outputs) model.outputs.emplace_back(std::move(output)).value += shift;
  for (Output& tensor : graph.tensors) model.tensors.emplace_back(std::move(tensor)).value += shift;
  for (const Dimension& dimension : graph.dimensions) {
    if (std::ranges::count(model.dimensions, dimension.name, &Dimension::name) == 0)
      model.dimensions.push_back(dimension);
  }
  for (StateVariable& variable : graph.state) {
    const auto known = std::ranges::find(model.state, variable.name, &StateVariable::name);
    if (known == model.state.end()) {
      model.state.push_back(std::move(variable));
    } else if (known->dims != variable.dims || known->dtype != variable.dtype) {
      fail("the state '{}' is {} in one function and {} in '{}'", variable.name, ingot::to_string(known->dims),
           ingot::to_string(variable.dims), function.name);
    }
  }
  model.origins = std::move(graph.origins);
  model.functions.push_back({std::move(function.name), std::move(graph.dimensions), std::move(graph.conditions),
                             static_cast<int>(model.origins.size())});
}

std::vector<NamedGraph> split_functions(Graph model) {
  std::vector<NamedGraph> functions;
  for (int index = 0; index < std::ssize(model.functions); ++index) {
    functions.push_back({model.functions[index].name, extract_function(model, index)});
  }
  if (functions.empty()) functions.push_back({Function().name, std::move(model)});
  return functions;
}

void keep_own_origins(std::span<const EntryPoint> functions, Plan& plan) {
  for (size_t index = 0; index < functions.size(); ++index) {
    Function& function = plan.functions[index];
    const int first = index == 0 ? 0 : functions[index - 1].origins_end;
    function.origins.resize(functions[index].origins_end);
    function.origins.erase(function.origins.begin(), function.origins.begin() + first);
    for (Launch& launch : function.launches) {
      for (int& origin : launch.origins) origin -= first;
    }
  }
}

}  // namespace ingot::ir
