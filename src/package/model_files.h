// Text files that travel inside an ONNX model, such as a tokenizer's, and end up in its package.
#pragma once

#include <filesystem>

#include "compiler/api/model.h"

namespace ingot {

// Writes each entry "ingot.file:NAME" of the model's metadata into the package, as a file of that name.
void add_model_files(const std::filesystem::path& root, const onnx::Model& model);

}  // namespace ingot
