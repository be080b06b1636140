// Files. Every error names the path and the system's reason.
#pragma once

#include <filesystem>
#include <string_view>

#include "base/bytes.h"
#include "base/descriptor.h"

namespace ingot {

// Maps a file read-only.
Bytes map_file(const std::filesystem::path& path);

// If these are from `map_file`, what has been read of them stops counting as this process's memory, and is fetched
// again if it is needed. Other bytes are left alone.
void release_pages(const Bytes& mapped);

// A file that appears whole or not at all: it is written beside `path` and renamed by `commit`.
// Missing parent folders are created.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  // For libraries that write by name.
  const std::filesystem::path& temporary_path() const { return temporary_; }
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  Descriptor descriptor_;  // Empty once committed.
};

void write_file(const std::filesystem::path& path, std::string_view bytes);

// A new folder under the system's temporary one, removed with its contents on destruction.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// For a process that is about to be killed: removes every TemporaryFolder and uncommitted AtomicFile. A thread that
// makes or destroys one afterwards waits for good.
void abandon_temporaries();

}  // namespace ingot
