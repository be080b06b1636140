#include "compiler/ir/graph.h"

namespace ingot::ir {

Graph empty_like(const Graph& graph) {
  return {.dimensions = graph.dimensions,
          .origins = graph.origins,
          .conditions = graph.conditions,
          .state = graph.state,
          .functions = graph.functions};
}

void copy_ports(const Graph& from, std::span<const Value> renamed, Graph& to) {
  to.inputs = from.inputs;
  to.outputs = from.outputs;
  to.checks = from.checks;
  for (Value& input : to.inputs) input = renamed[input];
  for (Output& output : to.outputs) output.value = renamed[output.value];
  for (Value& check : to.checks) check = renamed[check];
}

}  // namespace ingot::ir
