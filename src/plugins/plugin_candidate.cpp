#include "plugins/plugin_candidate.h"

#include "base/error.h"
#include "base/file.h"

namespace ingot {

namespace fs = std::filesystem;

ListedPlugin read_candidate(const fs::path& candidate) {
  map_file(candidate);  // This reports a misspelt name as the user gave it.
  const fs::path list = fs::path(candidate).replace_extension(".json");
  if (!exists(list)) {
    fail("{} has no {} beside it; kernelgen takes what `ingot prepare --plugin` writes into plugin_candidates/",
         candidate.string(), list.filename().string());
  }
  const std::vector<ListedPlugin> plugins = read_plugin_list(list);
  if (plugins.size() != 1) fail("{} lists {} plugins, but a candidate's lists one", list.string(), plugins.size());
  return plugins[0];
}

std::vector<fs::path> files_of_candidate(const fs::path& candidate) {
  std::vector<fs::path> files{fs::path(candidate).replace_extension(".json")};
  for (const ListedVariant& variant : read_candidate(candidate).variants) {
    for (const char* extension : {".onnx", ".npz"})
      files.push_back(candidate.parent_path() / (variant.files + extension));
  }
  return files;
}

}  // namespace ingot
