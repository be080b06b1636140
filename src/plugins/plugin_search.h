// Chooses a region's kernels from more candidates than `compile` tries.
#pragma once

#include "plugins/plugin_trial.h"

namespace ingot {

struct FoundKernels {
  std::vector<codegen::Candidate> kernels;
  // Nothing if the target is absent, and the kernels are the cost model's.
  std::optional<double> microseconds;
  std::optional<double> default_microseconds;  // Of the kernels that `compile` chooses.
};

// Tries up to `most` candidates for each kernel. It keeps those of `compile` unless the others are faster together.
FoundKernels search_kernels(const SampledRegion& site, const kernelgen::LoweredRegion& lowered,
                            const CompileOptions& options, size_t most, Reporter& reporter);

}  // namespace ingot
