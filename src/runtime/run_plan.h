#pragma once

#include "base/tensor.h"
#include "runtime/state.h"

namespace ingot {

// Runs a plan's main function from host tensors to host tensors, on its own back end and with a state of its own.
class LoadedPlan {
 public:
  explicit LoadedPlan(Plan plan);

  const Plan& plan() const { return program_->plan(); }
  // Arrays that are not inputs are ignored.
  NamedTensors run(const NamedTensors& inputs);

 private:
  std::unique_ptr<Program> program_;
  std::optional<ProgramState> state_;
  std::unique_ptr<Executor> executor_;
};

inline NamedTensors run_plan(const Plan& plan, const NamedTensors& inputs) { return LoadedPlan(plan).run(inputs); }

}  // namespace ingot
