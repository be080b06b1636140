#include "compiler/onnx/metadata.h"

#include "compiler/onnx/proto.h"

namespace ingot::onnx {

std::vector<std::pair<std::string_view, std::string_view>> metadata_under(const Model& model, std::string_view prefix) {
  std::vector<std::pair<std::string_view, std::string_view>> entries;
  for (const auto& [key, value] : model.proto().metadata) {
    if (key.starts_with(prefix)) entries.emplace_back(key.substr(prefix.size()), value);
  }
  return entries;
}

}  // namespace ingot::onnx
