// An ONNX model that is compiled when it is run, in this process and with no package.
#pragma once

#include <list>
#include <memory>

#include "base/tensor.h"
#include "compiler/api/model.h"
#include "driver/build_engine.h"
#include "runtime/executor.h"

namespace ingot {

// Throws if the model has an operator that Ingot lacks, outside any branch or loop.
void check_operators(const onnx::Model& model);

// One thread uses it at a time.
class JitModel {
 public:
  JitModel(onnx::Model model, EngineOptions options);
  ~JitModel();

  // Compiles, with these inputs as the sample, unless a recent engine takes them. `inputs` need only outlive the call.
  // Only the engine that was asked for last stays loaded, so that the others take none of a GPU's memory.
  std::shared_ptr<const Program> program_for(const NamedTensors& inputs, Reporter& reporter);

 private:
  struct Engine;

  Engine& engine_for(const NamedTensors& inputs, Reporter& reporter);

  onnx::Model model_;
  EngineOptions options_;
  std::list<Engine> engines_;              // The last to be used comes first.
  std::shared_ptr<const Program> loaded_;  // Of that one.
};

}  // namespace ingot
