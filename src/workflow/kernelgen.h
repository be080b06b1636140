// `ingot kernelgen compile`: from a plugin's candidate to a source that `build-plugin` takes.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "plugins/generate_plugin.h"

namespace ingot {

struct KernelgenOptions {
  std::filesystem::path candidate;  // kernelgen reads the files that lie beside it.
  std::filesystem::path output;
  std::string arch_spec = "native";
  std::string precision = "fp32";
  int most_candidates = 32;  // For each kernel.
};

// It writes nothing if a variant's error is past the precision's limit.
std::vector<GeneratedVariant> run_kernelgen(const KernelgenOptions& options, Reporter& reporter);

}  // namespace ingot
