// A plugin's source: one file of CUDA or C++, with its contract in a comment.
#pragma once

#include <filesystem>
#include <string>

#include "base/reporter.h"
#include "compiler/api/plugin.h"
#include "compiler/api/target.h"

namespace ingot {

struct PluginSource {
  std::filesystem::path path;
  std::string text;
  external::Contract contract;
};

// `path` only names the bytes.
PluginSource parse_plugin_source(const std::filesystem::path& path, std::string_view bytes);

// The comment in which `parse_plugin_source` finds this contract.
std::string contract_comment(const external::Contract& contract);

}  // namespace ingot
