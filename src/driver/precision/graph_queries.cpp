#include "driver/precision/graph_queries.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "compiler/ir/external.h"
#include "compiler/passes/analysis.h"

namespace ingot {

ir::Value unshuffled(const ir::Graph& graph, ir::Value value) {
  const auto shuffles = [&](ir::Value x) {
    const auto* view = graph[x].as<ir::View>();
    if (view == nullptr || view->fill) return false;
    const Shape& shape = graph[x].shape;
    const Shape& from = graph[graph[x].operands[0]].shape;
    return product(shape) == product(from) &&
           (std::ranges::is_permutation(view->source, ir::coordinates(shape)) ||
            view->source == ir::unflatten(ir::flatten(ir::coordinates(shape), shape), from));
  };
  while (shuffles(value) || passes::is_map(graph[value], ir::MapOp::copy)) value = graph[value].operands[0];
  return value;
}

std::vector<ir::Output> find_activations(const ir::Graph& graph) {
  passes::Constants constants;
  std::vector<ir::Output> activations;
  for (const ir::Output& tensor : graph.tensors) {
    if (is_float(graph[tensor.value].dtype) && !constants.contains(graph, tensor.value)) activations.push_back(tensor);
  }
  return activations;
}

ir::Values find_weighted_products(const ir::Graph& graph) {
  // Weights that are broadcast over a dynamic batch are no constant, but they still owe nothing to the inputs' values.
  std::vector<bool> from_inputs(graph.size());
  ir::Values products;
  for (ir::Value value = 0; value < graph.size(); ++value) {
    const ir::Node& node = graph[value];
    from_inputs[value] = node.is<ir::Input>() || node.is<ir::External>() ||
                         std::ranges::any_of(node.operands, [&](ir::Value x) -> bool { return from_inputs[x]; });
    if (!node.is<ir::MatMul>() && !node.is<ir::Conv>()) continue;
    if (from_inputs[value] && !from_inputs[node.operands[1]]) products.push_back(value);
  }
  return products;
}

bool rounds_activations(const ir::Graph& graph) {
  const auto rounds = [&](int origin) {
    const std::string& type = graph.origins[origin].op_type;
    return type == "QuantizeLinear" || type == "DynamicQuantizeLinear" || type.starts_with("QLinear");
  };
  passes::Constants constants;
  for (ir::Value value = 0; value < graph.size(); ++value) {
    if (std::ranges::any_of(graph[value].origins, rounds) && !constants.contains(graph, value)) return true;
  }
  return false;
}

std::string find_gpu_kernel(const ir::Graph& graph) {
  const auto needs_gpu = [](const ir::ExternalLaunch& launch) {
    using Language = ir::ExternalCode::Language;
    const ir::ExternalCode& code = launch.code;
    return code.language == Language::binary ? code.needs.backend == Backend::cuda : code.language != Language::cpp;
  };
  for (const ir::Node& node : graph.nodes) {
    const auto* external = node.as<ir::External>();
    if (external != nullptr && std::ranges::any_of(external->kernel->launches, needs_gpu))
      return external->kernel->name;
    std::vector<std::shared_ptr<const ir::Graph>> bodies;
    if (const auto* loop = node.as<ir::Loop>()) bodies = {loop->body};
    if (const auto* branch = node.as<ir::If>()) bodies.assign(branch->branches.begin(), branch->branches.end());
    for (const auto& body : bodies) {
      if (std::string name = find_gpu_kernel(*body); !name.empty()) return name;
    }
  }
  return "";
}

std::vector<std::string> short_names(const ir::Graph& graph, std::span<const int> origins) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const int origin : origins) {
    std::string name = short_name(graph.origins[origin]);
    if (seen.insert(name).second) names.push_back(std::move(name));
  }
  return names;
}

}  // namespace ingot
