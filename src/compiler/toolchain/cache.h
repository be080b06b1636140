// The cache of kernels and timings, in $INGOT_CACHE_DIR, else $XDG_CACHE_HOME/ingot, else ~/.cache/ingot.
// Entries are versioned, checksummed and written by atomic rename, so processes can share the folder.
#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string_view>

#include "base/bytes.h"
#include "base/reporter.h"

namespace ingot {

inline constexpr std::array<std::string_view, 2> kCacheSections{"kernels", "timings"};

// Returns nothing if the environment names no folder.
std::optional<std::filesystem::path> cache_folder();

// What the file of an entry holds, or nothing if it is damaged.
std::optional<std::string_view> content_of_entry(std::string_view entry);

// `key` is a content hash. A corrupt entry counts as a missing one.
std::optional<Bytes> cache_load(std::string_view section, std::string_view key);
// If the cache can't be written, this gives one note and no error.
void cache_store(std::string_view section, std::string_view key, std::string_view bytes, Reporter& reporter);

}  // namespace ingot
