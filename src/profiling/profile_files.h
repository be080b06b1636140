// Reads a profile of any kind, with the files that say more of its model.
#pragma once

#include <filesystem>

#include "driver/inputs/dynamic_dims.h"
#include "profiling/profile.h"

namespace ingot {

// All but the first may be empty. fx_nodes.json and plugins.json are then looked for beside the others.
struct ProfileFiles {
  std::filesystem::path profile;  // A package, its profile_layers.csv, or the JSON of trtexec --exportProfile.
  std::filesystem::path onnx;
  std::filesystem::path fx_nodes;
  std::filesystem::path plugins;
};

// An entry of plugins.json.
struct CarvedPlugin {
  std::string space;
  std::string name;
  std::vector<std::string> selectors;
  std::vector<int> nodes;  // Positions in Profile::nodes.
};

struct ProfiledModel {
  Profile profile;
  std::vector<CarvedPlugin> plugins;  // Those that the profiled model has.
  DynamicDims dynamic_dims;
  bool has_several_functions = false;
};

ProfiledModel read_profile(const ProfileFiles& files, Reporter& reporter);

}  // namespace ingot
