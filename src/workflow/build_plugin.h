// `ingot build-plugin`: from a plugin's source to its shared object.
#pragma once

#include <filesystem>
#include <string>

#include "base/reporter.h"

namespace ingot {

// An empty field was not given.
struct BuildPluginOptions {
  std::filesystem::path source;
  std::filesystem::path output;
  std::string arch_spec;
  std::string plugin_name;   // "Name", or "NAMESPACE::Name".
  std::string input_format;  // "cuda" or "cpp".
};

struct BuiltPlugin {
  std::string name;
  std::string version;
  std::string arch;
  size_t kernels = 0;
};

BuiltPlugin build_plugin(const BuildPluginOptions& options, Reporter& reporter);

}  // namespace ingot
