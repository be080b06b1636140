// Writes a plugin's source from the compiler's own kernels for the regions that it replaces.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "compiler/api/compile.h"
#include "plugins/plugin_list.h"

namespace ingot {

struct GeneratedVariant {
  std::string inputs;  // Their shapes.
  size_t nodes = 0;
  size_t launches = 0;
  // Nothing if the target is absent.
  std::optional<double> default_microseconds;
  std::optional<double> microseconds;
  std::optional<double> error;  // The largest relative L2 error of an output, against torch.
};

struct GeneratedPlugin {
  std::string source;
  std::vector<GeneratedVariant> variants;
};

// `folder` holds the variants' files, and `output` only names the source in errors. The search tries up to
// `most_candidates` for each kernel. Throws if a variant's error is past the precision's limit.
GeneratedPlugin generate_plugin(const ListedPlugin& listed, const std::filesystem::path& folder,
                                const std::filesystem::path& output, const CompileOptions& engine, int most_candidates,
                                Reporter& reporter);

}  // namespace ingot
