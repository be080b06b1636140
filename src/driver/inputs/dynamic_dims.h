// The --dynamic-dim option.
#pragma once

#include <string_view>
#include <vector>

#include "compiler/api/model.h"

namespace ingot {

// An axis's input may be given by its position or by a glob, until `name_inputs` has replaced that with names.
using DynamicDims = std::vector<onnx::DynamicAxis>;

// Reads and writes INPUT:AXIS=MIN..[OPT..]MAX[@SYMBOL].
onnx::DynamicAxis parse_dynamic_dim(std::string_view text);
std::string to_option(const onnx::DynamicAxis& dim);

// Turns positions among the model's inputs, globs, and names that leave the function out, into the names of inputs and
// of state. A number past the last input is taken as a name.
DynamicDims name_inputs(const DynamicDims& dims, const onnx::Model& model);

}  // namespace ingot
