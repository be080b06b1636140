// For a command that writes several files: none appears until all have been written.
#pragma once

#include <filesystem>
#include <string>

namespace ingot {

// A hidden folder within `destination`, which is created if need be. It is removed with whatever wasn't published.
class StagingFolder {
 public:
  explicit StagingFolder(std::filesystem::path destination);
  StagingFolder(const StagingFolder&) = delete;
  StagingFolder& operator=(const StagingFolder&) = delete;
  ~StagingFolder();

  const std::filesystem::path& path() const { return path_; }
  // Moves its contents into the destination, merging folders. A file or a link that is there is replaced, never
  // written through. Ctrl-C waits for it to end.
  void publish() const;

 private:
  std::filesystem::path destination_;
  std::filesystem::path path_;
};

// A message with each path in a StagingFolder changed to the one that it stands for.
std::string without_staging(std::string message);

}  // namespace ingot
