// A plugin's shared object, as include/ingot/plugin.h describes it.
#pragma once

#include <filesystem>
#include <vector>

#include "compiler/api/plugin.h"

namespace ingot {

// The plugin's code is binaries for one target.
void write_plugin_library(const external::Plugin& plugin, const std::filesystem::path& path);

external::Plugin load_plugin(const std::filesystem::path& path);
// Throws if two plugins have the same name.
external::Plugins load_plugins(const std::vector<std::filesystem::path>& paths);

}  // namespace ingot
