// What a package is compared with when nothing independent is at hand: the model in Ingot's own fp32 on the CPU.
#pragma once

#include "compiler/api/compile.h"
#include "compiler/api/model.h"

namespace ingot {

// The arguments are those of onnx::import_model.
inline Plan compile_reference(const onnx::Model& model, const NamedTensors& sample, std::string_view label,
                              const std::vector<onnx::DynamicAxis>& axes, Reporter& reporter) {
  Reporter silent;  // The package's own import gives the same notes.
  return compile(onnx::import_model(model, sample, label, silent, axes),
                 {.target = parse_target("cpu"), .precision = Precision::fp32}, reporter);
}

}  // namespace ingot
