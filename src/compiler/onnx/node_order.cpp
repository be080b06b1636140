#include "compiler/onnx/node_order.h"

#include <set>
#include <utility>

namespace ingot::onnx {
namespace {

using Names = std::set<std::string_view>;

struct Scope {
  const Scope* outer = nullptr;
  Names given;  // The graph's inputs and initializers.
  std::map<std::string_view, size_t> producers;

  bool defines(std::string_view name) const { return given.contains(name) || producers.contains(name); }
  bool inherits(std::string_view name) const {
    return outer != nullptr && (outer->defines(name) || outer->inherits(name));
  }
};

// A depth-first search, with a stack of its own since a chain of nodes may be long.
std::vector<NodeProto> in_postorder(std::vector<NodeProto> nodes, std::vector<std::vector<size_t>> needs) {
  std::vector<NodeProto> sorted;
  sorted.reserve(nodes.size());
  std::vector<bool> seen(nodes.size());
  std::vector<size_t> open;
  const auto visit = [&](size_t i) {
    if (!seen[i]) open.push_back(i);
    seen[i] = true;
  };
  for (size_t root = 0; root < nodes.size(); ++root) {
    visit(root);
    while (!open.empty()) {
      const size_t i = open.back();
      if (needs[i].empty()) {
        sorted.push_back(std::move(nodes[i]));
        open.pop_back();
      } else {
        visit(needs[i].back());
        needs[i].pop_back();
      }
    }
  }
  return sorted;
}

Names sort_graph(GraphProto& graph, const Scope* outer);

// Returns the names that the nodes read from the scopes around theirs.
Names sort_in_scope(std::vector<NodeProto>& nodes, Scope& scope) {
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view name : nodes[i].outputs) scope.producers.emplace(name, i);
  }
  Names captured;
  std::vector<std::vector<size_t>> needs(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    Names reads(nodes[i].inputs.begin(), nodes[i].inputs.end());
    for (AttributeProto& attribute : nodes[i].attributes) reads.merge(sort_graph(attribute.graph, &scope));
    for (const std::string_view name : reads) {
      if (name.empty() || scope.given.contains(name)) continue;
      const auto producer = scope.producers.find(name);
      // Until a subgraph has defined a name again, it means the outer value.
      if (producer == scope.producers.end() || (producer->second >= i && scope.inherits(name))) {
        captured.insert(name);
      } else {
        needs[i].push_back(producer->second);
      }
    }
  }
  nodes = in_postorder(std::move(nodes), std::move(needs));
  return captured;
}

Names sort_graph(GraphProto& graph, const Scope* outer) {
  Scope scope{.outer = outer};
  for (const ValueInfoProto& input : graph.inputs) scope.given.insert(input.name);
  for (const TensorProto& initializer : graph.initializers) scope.given.insert(initializer.name);
  Names captured = sort_in_scope(graph.nodes, scope);
  for (const ValueInfoProto& output : graph.outputs) {
    if (!scope.defines(output.name)) captured.insert(output.name);
  }
  return captured;
}

}  // namespace

void sort_nodes(ModelProto& model) {
  sort_graph(model.graph, nullptr);
  for (FunctionProto& function : model.functions) {
    Scope scope{.given = {function.inputs.begin(), function.inputs.end()}};
    sort_in_scope(function.nodes, scope);
  }
}

}  // namespace ingot::onnx
