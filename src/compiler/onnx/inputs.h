// A model's inputs, from their declarations, the sample and the ranges of their dynamic axes.
#pragma once

#include <string>
#include <vector>

#include "base/reporter.h"
#include "compiler/ir/graph.h"
#include "compiler/onnx/dynamic_axes.h"
#include "compiler/onnx/state.h"
#include "compiler/onnx/tensor_reader.h"

namespace ingot::onnx {

// Those without a stored value: older files list their initializers among the inputs.
std::vector<ValueInfoProto> inputs_without_value(const GraphProto& graph);
// Those of them that are not state. The graph is the model's, or one function's.
std::vector<ValueInfoProto> input_ports(const Model& model, const GraphProto& graph);
// The same, but throws if one has a type that Ingot lacks.
std::vector<ValueInfoProto> required_inputs(const Model& model, const GraphProto& graph);

// "float32[batch,3,?]"
std::string describe_type(const ValueInfoProto& info);

// Those in the file's metadata.
std::vector<DynamicAxis> stored_axes(const Model& model);

// The file's ranges, with `axes` added or in their place. Throws if one is for no input of the model.
std::vector<DynamicAxis> merged_axes(const Model& model, std::vector<DynamicAxis> axes);

// Gives an empty graph the dimensions and the input ports of one function, and returns the state that the function
// uses. The other arguments are import_model's, with the ranges merged.
std::vector<DeclaredState> add_inputs(ir::Graph& graph, const Model& model, const GraphProto& function,
                                      const NamedTensors& samples, std::string_view samples_label,
                                      std::vector<DynamicAxis> axes, Reporter& reporter);

}  // namespace ingot::onnx
