// The files of a model.
#pragma once

#include <filesystem>
#include <vector>

namespace ingot {

// An ONNX file and its external data.
std::vector<std::filesystem::path> files_of_model(const std::filesystem::path& model);

}  // namespace ingot
