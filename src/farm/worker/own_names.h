// A command quotes the paths that the worker gave it, which mean nothing to the task's user.
#pragma once

#include <filesystem>

#include "farm/task.h"

namespace ingot::farm {

// Replaces a file's path with its own name, and the output's path with "the result".
class OwnNames {
 public:
  OwnNames() = default;
  // The command runs in `folder`, and `result` is the output as it was told it.
  OwnNames(const TaskRequest& task, const std::filesystem::path& folder, const std::string& result);

  std::string put_into(std::string text) const;

 private:
  // They are applied in order, each to the result of those before.
  std::vector<std::pair<std::string, std::string>> replacements_;
};

}  // namespace ingot::farm
