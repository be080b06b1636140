// A candidate: the .pt2 file that `prepare --plugin` writes, and those beside it.
#pragma once

#include "plugins/plugin_list.h"

namespace ingot {

ListedPlugin read_candidate(const std::filesystem::path& candidate);

// Returns the files beside the candidate that kernelgen reads, without their external data.
std::vector<std::filesystem::path> files_of_candidate(const std::filesystem::path& candidate);

}  // namespace ingot
