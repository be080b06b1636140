// Where a command's files go, and the checks on that before its long work.
#pragma once

#include <filesystem>
#include <vector>

namespace ingot {

// Throws if an output can't be written, or would replace an input or another output.
void check_outputs(const std::vector<std::filesystem::path>& outputs, const std::vector<std::filesystem::path>& inputs);

}  // namespace ingot
