#include "plugins/plugin_list.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "io/json.h"
#include "io/text_file.h"

namespace ingot {
namespace {

using nlohmann::json;

constexpr int kFormatVersion = 1;

std::vector<kernelgen::Edge> edges_of(const json& tensors) {
  std::vector<kernelgen::Edge> edges;
  for (const json& tensor : tensors) edges.push_back({tensor.at("order"), tensor.at("rounded")});
  return edges;
}

ListedPlugin plugin_of(const json& entry) {
  ListedPlugin plugin{{entry.at("namespace"), entry.at("name"), entry.at("version")}, entry.at("selectors")};
  for (const json& variant : entry.at("variants")) {
    plugin.variants.push_back({variant.at("signature"), variant.at("files"), edges_of(variant.at("inputs")),
                               edges_of(variant.at("outputs")), variant.at("weights").size()});
    if (const std::string& files = plugin.variants.back().files; files.find('/') != std::string::npos) {
      fail("the files of a variant must lie beside it, but '{}' has a folder", files);
    }
  }
  if (plugin.variants.empty()) fail("{} has no variant", plugin.name.name);
  for (const json& node : entry.at("nodes")) {
    const size_t variant = node.at("variant");
    if (variant >= plugin.variants.size()) fail("{} has no variant {}", plugin.name.name, variant);
    ++plugin.variants[variant].nodes;
    for (const json& other : node.at("parted_from")) plugin.parted_from.push_back(other);
  }
  return plugin;
}

}  // namespace

std::vector<ListedPlugin> read_plugin_list(const std::filesystem::path& path) {
  constexpr std::string_view kExpected = "a list of plugins from `ingot prepare`";
  const std::string text = decode_text(map_file(path).text(), path.string(), kExpected);
  try {
    const json document = json::parse(checked_json(text));
    check_format_version(document.at("format_version"), kFormatVersion);
    std::vector<ListedPlugin> plugins;
    for (const json& entry : document.at("plugins")) plugins.push_back(plugin_of(entry));
    return plugins;
  } catch (const std::exception& error) {
    fail("{} is not {}: {}", path.string(), kExpected, json_problem(error));
  }
}

}  // namespace ingot
