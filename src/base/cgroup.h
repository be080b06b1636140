// The limits of this process's control group, under cgroup v1 or v2. A container sees its host's processors and
// memory, yet may use only this much of them.
#pragma once

#include <cstdint>
#include <filesystem>

namespace ingot {

// Each is the least of the group's own limit and those of the groups above it, or INT64_MAX if there is none.
// `root` is the folder that holds proc/ and sys/.
int64_t cgroup_memory_limit(const std::filesystem::path& root = "/");     // In bytes.
int64_t cgroup_processor_limit(const std::filesystem::path& root = "/");  // In processors, rounded up.

}  // namespace ingot
