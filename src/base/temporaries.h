// The files and folders that must not outlast the process, which `abandon_temporaries` removes.
#pragma once

#include <filesystem>
#include <mutex>
#include <set>

namespace ingot {

struct Temporaries {
  std::mutex mutex;  // Held while one is created, moved into place or removed.
  std::set<std::filesystem::path> paths;
};

// Never destroyed, since a signal may come while the process exits.
inline Temporaries& temporaries() {
  static auto* const instance = new Temporaries;
  return *instance;
}

// Does nothing unless it is one of them.
inline void remove_temporary(const std::filesystem::path& path) {
  const std::scoped_lock lock(temporaries().mutex);
  std::error_code ignored;
  if (temporaries().paths.erase(path) > 0) std::filesystem::remove_all(path, ignored);
}

}  // namespace ingot
