// Chooses a region's kernels from more candidates than `compile` tries.
#pragma once

#include "compiler/kernelgen/trial.h"

namespace ingot::kernelgen {

using Kernels = std::vector<codegen::Candidate>;

struct FoundKernels {
  Kernels kernels;
  // Nothing if the target is absent, and the kernels are the cost model's.
  std::optional<double> microseconds;
  std::optional<double> default_microseconds;  // Of the kernels that `compile` chooses.
};

// Tries up to `most` candidates for each kernel. It keeps those of `compile` unless the others are faster together.
FoundKernels search_kernels(const SampledRegion& site, const LoweredRegion& lowered, const CompileOptions& options,
                            size_t most, Reporter& reporter);

}  // namespace ingot::kernelgen
