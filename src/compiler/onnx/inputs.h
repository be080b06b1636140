// A model's inputs, from their declarations, the sample and the ranges of their dynamic axes.
#pragma once

#include <string>
#include <vector>

#include "base/reporter.h"
#include "compiler/ir/graph.h"
#include "compiler/onnx/dynamic_axes.h"
#include "compiler/onnx/tensor_reader.h"

namespace ingot::onnx {

// Those without a stored value: older files list their initializers among the inputs.
std::vector<ValueInfoProto> inputs_without_value(const GraphProto& graph);
// The same, but throws if one has a type that Ingot lacks.
std::vector<ValueInfoProto> required_inputs(const Model& model);

// "float32[batch,3,?]"
std::string describe_type(const ValueInfoProto& info);

// Those in the file's metadata.
std::vector<DynamicAxis> stored_axes(const Model& model);

// Gives an empty graph its dimensions and inputs. The arguments are import_model's.
void add_inputs(ir::Graph& graph, const Model& model, const NamedTensors& samples, std::string_view samples_label,
                std::vector<DynamicAxis> axes, Reporter& reporter);

}  // namespace ingot::onnx
