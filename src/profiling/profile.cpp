#include "profiling/profile.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "package/package_layout.h"

namespace ingot {
namespace {

// The longest name that is known wins, since a name may itself hold a semicolon.
std::vector<std::string> split_names(std::string_view list, const NodePositions& known) {
  std::vector<std::string> names;
  while (!list.empty()) {
    size_t end = list.size();
    while (!known.contains(list.substr(0, end)) && list.find(';') < end) end = list.rfind(';', end - 1);
    if (end > 0) names.emplace_back(list.substr(0, end));
    list.remove_prefix(std::min(end + 1, list.size()));
  }
  return names;
}

// `prepare` ends a node's name with its operator, and a number if it is not the module's first.
std::string operator_in(std::string_view name) {
  name.remove_prefix(name.rfind('/') + 1);
  const size_t last = name.find_last_not_of("0123456789");
  return std::string(last != std::string_view::npos && last > 0 && name[last] == '_' ? name.substr(0, last) : name);
}

}  // namespace

double Profile::total_ms() const {
  double total = 0;
  for (const TimedKernel& kernel : kernels) total += kernel.ms;
  return total;
}

void Profile::set_model(const std::vector<Origin>& all, std::optional<ModelNodes> fx_nodes) {
  // A loop that is unrolled repeats its nodes.
  std::map<std::string, const Origin*> by_name;
  origins.clear();
  for (const Origin& origin : all) {
    if (by_name.emplace(origin.node, &origin).second) origins.push_back(origin);
  }
  nodes = fx_nodes ? *std::move(fx_nodes) : model_nodes_of(origins);
  has_edges =
      std::ranges::any_of(nodes, [](const ModelNode& node) { return !node.function.empty() || !node.reads.empty(); });
  origins.clear();
  for (const ModelNode& node : nodes) {
    const ModuleCall& module = node.modules.back();
    origins.push_back(by_name.contains(node.name)
                          ? *by_name.at(node.name)
                          : Origin{node.name, node.op_type, module.path, module.type, module.index});
  }
}

void Profile::add_kernel(const LayerTime& layer, std::vector<int> positions) {
  std::ranges::sort(positions);
  positions.erase(std::unique(positions.begin(), positions.end()), positions.end());
  TimedKernel& kernel = kernels.emplace_back(TimedKernel{layer.label, layer.mean_ms, layer.roofline, positions});
  for (const int node : positions) {
    const Origin& origin = origins[node];
    const bool known = !origin.module_path.empty() || !origin.module_class.empty();
    if (known && std::ranges::count(kernel.modules, origin.module_path) == 0)
      kernel.modules.push_back(origin.module_path);
  }
}

void Profile::add_layers(const std::vector<LayerTime>& layers, std::string_view model) {
  const NodePositions known = positions_of(nodes);
  for (const LayerTime& layer : layers) {
    std::vector<int> positions;
    for (const std::string& name : split_names(layer.nodes, known)) {
      const std::optional<int> position = position_of(name, known);
      if (!position) fail("{} is not of the model that was profiled: it has no node '{}'", model, name);
      positions.push_back(*position);
    }
    add_kernel(layer, positions);
    // An ONNX file from another exporter may name no modules, and then the profile's own are used.
    if (kernels.back().modules.empty()) kernels.back().modules = split_names(layer.modules, {});
  }
}

std::vector<Origin> origins_named_by(const std::vector<LayerTime>& layers) {
  std::vector<Origin> origins;
  for (const LayerTime& layer : layers) {
    for (const std::string& name : split_names(layer.nodes, {})) origins.push_back({name, operator_in(name)});
  }
  return origins;
}

Profile profile_of(const PackageRecord& record, const std::filesystem::path& package) {
  Profile profile;
  profile.set_model(origins_of(plan_of(record, package)), std::nullopt);
  profile.add_layers(record.layers, strformat("{} in {}", layout::kEngine, package.string()));
  return profile;
}

}  // namespace ingot
