// plugins.json: the plugins that `prepare --plugin` left a place for.
#pragma once

#include <filesystem>

#include "compiler/api/plugin.h"

namespace ingot {

// Regions that are alike but for their weights.
struct ListedVariant {
  std::string signature;
  std::string files;  // The stem of its .onnx and .npz in plugin_candidates/.
  std::vector<kernelgen::Edge> inputs;
  std::vector<kernelgen::Edge> outputs;
  size_t weights = 0;
  size_t nodes = 0;
};

struct ListedPlugin {
  external::PluginName name;
  std::vector<std::string> selectors;
  std::vector<ListedVariant> variants;
  std::vector<std::string> parted_from;  // Nodes that would have shared a kernel with those that it replaces.
};

// Reads plugins.json, or the file of the same format beside each candidate, which lists that one plugin.
std::vector<ListedPlugin> read_plugin_list(const std::filesystem::path& path);

}  // namespace ingot
