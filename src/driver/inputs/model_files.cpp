#include "driver/inputs/model_files.h"

#include "compiler/onnx/describe.h"

namespace ingot {

std::vector<std::filesystem::path> files_of_model(const std::filesystem::path& model) {
  std::vector files{model};
  for (const std::string& name : onnx::describe_model(model).external_files)
    files.push_back(model.parent_path() / name);
  return files;
}

}  // namespace ingot
