// Reads ONNX models. Nothing outside this folder knows the format.
#pragma once

#include <string>
#include <vector>

#include "base/reporter.h"
#include "base/tensor.h"
#include "compiler/external/contract.h"
#include "compiler/ir/graph.h"
#include "compiler/onnx/dynamic_axes.h"
#include "compiler/onnx/model.h"

namespace ingot::onnx {

struct DeclaredInput {
  std::string name;
  DType dtype = DType::f32;
  Dims dims;  // -1 where the file leaves a size open.
};

// The inputs that a caller must supply: those that are not state and have no stored value. If the model has several
// functions, each name is "FUNCTION/PORT".
std::vector<DeclaredInput> declared_inputs(const Model& model);

// `samples` holds an array for each input, as calls (base/calls.h) if the model has several functions. It gives the
// sizes that the file leaves open; `samples_label` names it in errors. `axes` add to the ranges that the file stores,
// or replace them. Constants point into the model's bytes. A small input whose value decides a shape is fixed to the
// sample's. If nodes cannot be imported, the error has a line for each.
ir::Graph import_model(const Model& model, const NamedTensors& samples, std::string_view samples_label,
                       Reporter& reporter, const std::vector<DynamicAxis>& axes = {},
                       const external::Plugins& plugins = {});

}  // namespace ingot::onnx
