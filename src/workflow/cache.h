// `ingot cache`: looking at the cache of kernels and timings, emptying it, and moving it between machines.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "base/reporter.h"

namespace ingot {

struct CacheSection {
  std::string_view name;
  int64_t entries = 0;
  int64_t bytes = 0;
};

// The folder, and what a command found, removed, wrote or added.
struct CacheSummary {
  std::filesystem::path folder;
  std::vector<CacheSection> sections;
};

CacheSummary list_cache();
// Removes only Ingot's own entries, since the folder may be one that holds other things too.
CacheSummary clear_cache();
CacheSummary export_cache(const std::filesystem::path& archive, Reporter& reporter);
// Replaces entries of the same key. Nothing is added unless the whole archive is sound.
CacheSummary import_cache(const std::filesystem::path& archive, Reporter& reporter);

}  // namespace ingot
