// Runs a plugin alone, on the sample of a region that it is for.
#pragma once

#include "compiler/compile.h"
#include "compiler/kernelgen/region.h"
#include "runtime/executor.h"

namespace ingot::kernelgen {

struct SampledRegion {
  Region region;
  NamedTensors sample;  // For each of the graph's inputs and outputs.
};

// Its outputs, with all the tensors as the model has them.
NamedTensors run_plugin(const external::Plugin& plugin, const SampledRegion& site, const CompileOptions& options);

// Times a plugin of one variant, with the tensors as its contract has them, so that no conversion counts.
class PluginTimer {
 public:
  PluginTimer(const external::Plugin& plugin, const SampledRegion& site, const CompileOptions& options);

  // The median of a few milliseconds of runs.
  double microseconds();
  // The same for each of its launches.
  std::vector<double> launch_microseconds();

 private:
  NamedTensors tensors_;  // That are bound.
  std::unique_ptr<Program> program_;
  std::unique_ptr<Executor> executor_;
  std::optional<Bindings> bindings_;
  int iterations_ = 0;
};

}  // namespace ingot::kernelgen
