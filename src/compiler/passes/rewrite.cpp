#include "compiler/passes/rewrite.h"

#include <algorithm>

namespace ingot::passes {

using ir::Value;

ir::Graph rewrite(const ir::Graph& graph, const Rule& rule) {
  ir::Graph result = ir::empty_like(graph);
  ir::Builder builder(result);
  std::vector<Value> renamed;
  for (Value old = 0; old < graph.size(); ++old) {
    ir::Node node = graph[old];
    for (Value& operand : node.operands) operand = renamed[operand];
    builder.set_origins(node.origins);
    if (const std::optional<Value> replacement = rule(builder, node, old)) {
      // Constants and inputs take no time, so nothing needs to be traced back through them.
      ir::Node& kept = result.nodes[*replacement];
      if (!kept.operands.empty()) kept.origins = merge_origins(kept.origins, node.origins);
      renamed.push_back(*replacement);
    } else {
      renamed.push_back(result.size());
      result.nodes.push_back(std::move(node));
    }
  }
  ir::copy_ports(graph, renamed, result);
  return remove_dead_nodes(std::move(result));
}

ir::Graph remove_dead_nodes(ir::Graph graph) {
  std::vector<bool> live(graph.size());
  for (const Value input : graph.inputs) live[input] = true;
  for (const ir::Output& output : graph.outputs) live[output.value] = true;
  for (const Value check : graph.checks) live[check] = true;
  for (Value value = graph.size() - 1; value >= 0; --value) {
    if (!ir::is_pure(graph[value])) live[value] = true;
    if (!live[value]) continue;
    for (const Value operand : graph[value].operands) live[operand] = true;
  }
  ir::Graph result = ir::empty_like(graph);
  std::vector<Value> renamed(graph.size());
  for (Value value = 0; value < graph.size(); ++value) {
    if (!live[value]) continue;
    renamed[value] = result.size();
    ir::Node& node = result.nodes.emplace_back(std::move(graph.nodes[value]));
    for (Value& operand : node.operands) operand = renamed[operand];
  }
  ir::copy_ports(graph, renamed, result);
  return result;
}

std::vector<int> merge_origins(const std::vector<int>& a, const std::vector<int>& b) {
  std::vector<int> both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  return both;
}

}  // namespace ingot::passes
