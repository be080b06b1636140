// Compares each tensor that an engine stores with fp32, to show where the error enters.
#pragma once

#include <string>
#include <vector>

#include "compiler/api/compile.h"
#include "driver/inputs/samples.h"

namespace ingot {

// Errors are relative L2 errors against fp32, and infinite for a tensor that overflows or has a NaN of its own.
struct TensorError {
  std::string tensor;
  std::vector<std::string> modules;  // The layers that compute it from the tensors before; without any, its own node.
  Precision precision = Precision::fp32;
  double peak = 0;  // The largest finite magnitude, in fp32.
  bool overflows = false;
  double error = 0;
  double added = 0;  // What is left of it when the largest error of those tensors is taken out, in quadrature.
};

struct OutputError {
  std::string name;
  double error = 0;
};

struct Diagnosis {
  std::string arch;  // Where it ran.
  Precision precision = Precision::fp32;
  std::vector<TensorError> tensors;  // In the model's order.
  std::vector<OutputError> outputs;

  // Those that add any error, the most first.
  std::vector<const TensorError*> culprits() const;
};

// The CPU stands in for a target that this machine lacks.
Diagnosis diagnose_graph(const ir::Graph& graph, CompileOptions engine, const Sample& sample, Reporter& reporter);

}  // namespace ingot
