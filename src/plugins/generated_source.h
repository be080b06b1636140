// The file that kernelgen writes: a contract, then each kernel under its own macro.
#pragma once

#include <filesystem>

#include "compiler/api/plugin.h"

namespace ingot {

class GeneratedSource {
 public:
  GeneratedSource(const external::PluginName& name, const Target& target, Precision precision);

  void add_variant(const kernelgen::LoweredRegion& region, kernelgen::Kernels kernels);
  std::string text() const;

 private:
  external::Contract contract_;
  Precision precision_;
  std::map<std::string, std::string> names_;  // Each kernel's name, by its source.
  std::string code_;
};

// Throws if there is a file that isn't just as kernelgen wrote it, since that is somebody's work.
void check_not_edited(const std::filesystem::path& path);

}  // namespace ingot
