// A model's ONNX nodes as selectors see them: the torch modules and function that each came from, and what it reads.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/origin.h"
#include "runtime/plan.h"

namespace ingot {

struct ModuleCall {
  std::string path;                                     // "features.1"
  std::string type;                                     // "torchvision.models.efficientnet.MBConv"; empty if unknown.
  int index = 0;                                        // Which call of that module.
  auto operator<=>(const ModuleCall&) const = default;  // NOLINT(modernize-use-nullptr): clang 14 misreads it.
};

struct ModelNode {
  std::string name;
  std::string op_type;
  std::vector<ModuleCall> modules;  // From the root, whose path is empty, inwards.
  std::string function;             // The torch function that the model called: "conv2d". Empty if unknown.
  int call = -1;                    // Equal for the nodes of one call of that function. Negative if unknown.
  std::vector<int> reads;           // The positions of earlier nodes.
  bool fixed = false;               // The node depends only on weights and sizes, so it belongs to no region.
  // The If or the Loop whose body holds the node. The node is in a region only together with its owner.
  std::optional<int> owner;
};
using ModelNodes = std::vector<ModelNode>;

// From fx_nodes.json, in the model's order. `label` names the text in errors.
ModelNodes parse_model_nodes(std::string_view json, std::string_view label);
ModelNodes read_model_nodes(const std::filesystem::path& fx_nodes);

// Makes nodes from an engine's or a graph's origins. Those know only the innermost module's class, and no functions or
// edges.
ModelNodes model_nodes_of(std::span<const Origin> origins);

// "torch.nn.Conv2d" gives "Conv2d".
inline std::string unqualified(const std::string& name) { return name.substr(name.rfind('.') + 1); }

// Nothing if no node has this name.
std::optional<int> find_node(const ModelNodes& nodes, std::string_view name);

using NodePositions = std::map<std::string, int, std::less<>>;
NodePositions positions_of(const ModelNodes& nodes);

// Looks a node up by the compiler's name for it. The compiler prefixes the nodes of a body with the name of their If or
// Loop, and fx_nodes.json doesn't.
std::optional<int> position_of(const std::string& name, const NodePositions& known);

// Those of all its functions, whose nodes have distinct names.
std::vector<Origin> origins_of(const Plan& plan);

// Whether the nodes and the origins are of the same model.
bool describes(const ModelNodes& nodes, std::span<const Origin> origins);

}  // namespace ingot
