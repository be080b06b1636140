#include "package/model_nodes.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "io/json.h"
#include "io/text_file.h"

namespace ingot {
namespace {

using Json = nlohmann::json;

constexpr int kFormatVersion = 1;
constexpr int kMaxModuleDepth = 256;

// The keys of "nodes", in the file's order. nlohmann::ordered_json would take time in the square of their number.
class NodeNames : public nlohmann::detail::json_sax_acceptor<Json> {
 public:
  bool start_object(size_t /*size*/) { return ++depth_ > 0; }
  bool end_object() { return depth_-- > 0; }
  bool key(std::string& key) {
    if (depth_ == 1) in_nodes_ = key == "nodes";
    if (depth_ == 2 && in_nodes_) names_.push_back(key);
    return true;
  }
  const std::vector<std::string>& names() const { return names_; }

 private:
  int depth_ = 0;
  bool in_nodes_ = false;
  std::vector<std::string> names_;
};

std::vector<ModuleCall> modules_of(const Origin& origin) {
  const std::string& path = origin.module_path;
  if (std::ranges::count(path, '.') >= kMaxModuleDepth) {
    fail("the modules around '{}' are nested more than {} deep", origin.node, kMaxModuleDepth);
  }
  std::vector<ModuleCall> modules(path.empty() ? 0 : 1);
  for (size_t dot = 0; (dot = path.find('.', dot + 1)) != std::string::npos;) modules.push_back({path.substr(0, dot)});
  modules.push_back({path, origin.module_class, origin.call_index});
  return modules;
}

ModelNode node_of(const std::string& name, const Json& fields, const std::map<std::string, int>& earlier) {
  const auto position_of = [&](const std::string& other) {
    if (!earlier.contains(other)) {
      fail("'{}' refers to '{}', which is not an earlier node; its keys must not be sorted", name, other);
    }
    return earlier.at(other);
  };
  ModelNode node{.name = name,
                 .op_type = fields.at("op_type"),
                 .function = fields.value("function", ""),
                 .call = fields.value("function_call", -1),
                 .fixed = fields.value("fixed", false)};
  for (const Json& module : fields.value("modules", Json::array()))
    node.modules.push_back({module.at(0), module.at(1), module.at(2)});
  if (node.modules.empty()) {
    node.modules =
        modules_of({name, node.op_type, fields.at("module_path"), fields.at("module_class"), fields.at("call_index")});
  }
  for (const Json& other : fields.value("reads", Json::array())) node.reads.push_back(position_of(other));
  if (fields.contains("owner")) node.owner = position_of(fields.at("owner"));
  return node;
}

}  // namespace

ModelNodes parse_model_nodes(std::string_view json, std::string_view label) {
  constexpr std::string_view kExpected = "the fx_nodes.json of `ingot prepare`";
  const std::string text = decode_text(json, label, kExpected);
  try {
    const Json document = Json::parse(checked_json(text));
    check_format_version(document.at("format_version"), kFormatVersion);
    ModelNodes nodes;
    std::map<std::string, int> positions;
    const Json& listed = document.at("nodes");
    if (!listed.is_object()) fail("its 'nodes' is not an object");
    NodeNames order;
    Json::sax_parse(text, &order);
    for (const std::string& name : order.names()) {
      nodes.push_back(node_of(name, listed.at(name), positions));
      if (!positions.emplace(name, nodes.size() - 1).second) fail("it has two nodes named '{}'", name);
    }
    return nodes;
  } catch (const Json::exception& error) {
    fail("{} is not {}: {}", label, kExpected, json_problem(error));
  } catch (const Error& error) {
    fail("{}: {}", label, error.what());
  }
}

ModelNodes read_model_nodes(const std::filesystem::path& fx_nodes) {
  return parse_model_nodes(map_file(fx_nodes).text(), fx_nodes.string());
}

ModelNodes model_nodes_of(std::span<const Origin> origins) {
  ModelNodes nodes;
  nodes.reserve(origins.size());
  for (const Origin& origin : origins) nodes.push_back({origin.node, origin.op_type, modules_of(origin)});
  return nodes;
}

std::optional<int> find_node(const ModelNodes& nodes, std::string_view name) {
  const auto found = std::ranges::find(nodes, name, &ModelNode::name);
  return found == nodes.end() ? std::nullopt : std::optional(static_cast<int>(found - nodes.begin()));
}

NodePositions positions_of(const ModelNodes& nodes) {
  NodePositions positions;
  for (int i = 0; i < std::ssize(nodes); ++i) positions.emplace(nodes[i].name, i);
  // A profile in JSON has lost any bytes of a name that aren't UTF-8.
  for (int i = 0; i < std::ssize(nodes); ++i) positions.emplace(with_valid_utf8(nodes[i].name), i);
  return positions;
}

std::optional<int> position_of(const std::string& name, const NodePositions& known) {
  auto found = known.find(name);
  if (const size_t inner = name.rfind("//"); found == known.end() && inner != std::string::npos) {
    found = known.find(name.substr(inner + 1));
  }
  return found == known.end() ? std::nullopt : std::optional(found->second);
}

std::vector<Origin> origins_of(const Plan& plan) {
  std::vector<Origin> origins;
  for (const Function& function : plan.functions)
    origins.insert(origins.end(), function.origins.begin(), function.origins.end());
  return origins;
}

bool describes(const ModelNodes& nodes, std::span<const Origin> origins) {
  const NodePositions known = positions_of(nodes);
  std::set<int> seen;
  for (const Origin& origin : origins) {
    const std::optional<int> position = position_of(origin.node, known);
    if (!position) return false;
    const ModelNode& node = nodes[*position];
    if (node.op_type != origin.op_type || node.modules.back().path != origin.module_path) return false;
    if (!node.owner) seen.insert(*position);
  }
  // A branch that is never taken has no origins.
  return std::ssize(seen) >=
         std::ranges::count_if(nodes, [](const ModelNode& node) { return !node.owner && !node.fixed; });
}

}  // namespace ingot
