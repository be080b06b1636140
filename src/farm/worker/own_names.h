// A command quotes the paths that the worker gave it, which mean nothing to the task's user.
#pragma once

#include <filesystem>

#include "farm/task.h"

namespace ingot::farm {

// Puts a file's own name in place of its path, and "the result" in place of that one's.
class OwnNames {
 public:
  OwnNames() = default;
  // The command runs in `folder`, and `result` is the output as it was told it.
  OwnNames(const TaskRequest& task, const std::filesystem::path& folder, const std::string& result);

  std::string put_into(std::string text) const;

 private:
  std::vector<std::pair<std::string, std::string>> replacements_;  // Each sees what those before it have made.
};

}  // namespace ingot::farm
