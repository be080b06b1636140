#include "compiler/onnx/import.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/onnx/inputs.h"
#include "compiler/onnx/translator.h"

namespace ingot::onnx {

std::vector<DeclaredInput> declared_inputs(const Model& model) {
  std::vector<DeclaredInput> declared;
  for (const ValueInfoProto& input : required_inputs(model)) {
    if (!input.shape) fail("{}: the input '{}' has no declared rank, so it needs a sample", model.label(), input.name);
    Dims dims;
    for (const ValueInfoProto::Axis& axis : *input.shape) dims.push_back(std::max<int64_t>(axis.size, -1));
    declared.push_back({std::string(input.name), dtype_of(input.data_type), std::move(dims)});
  }
  return declared;
}

ir::Graph import_model(const Model& model, const NamedTensors& samples, std::string_view samples_label,
                       Reporter& reporter, const std::vector<DynamicAxis>& axes, const external::Plugins& plugins) {
  ir::Graph graph;
  add_inputs(graph, model, samples, samples_label, axes, reporter);
  Translator(model, graph, samples, plugins).translate(reporter);
  ir::verify(graph);
  return graph;
}

}  // namespace ingot::onnx
