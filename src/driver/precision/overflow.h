// Finds the tensors that fp16 can't hold, by looking at all that an engine stores as it runs.
#pragma once

#include "compiler/compile.h"
#include "driver/inputs/samples.h"

namespace ingot {

constexpr float kLargestFp16 = 65504;

// An 8-bit model keeps the rest of its tensors in fp16.
inline bool may_overflow(Precision precision) { return precision == Precision::fp16 || is_quantized(precision); }

struct Overflow {
  StoredTensor tensor;
  float peak = 0;  // Its largest magnitude.
};

// `compiled` is the graph with these options. Where nothing overflows, this takes one run of it for each sample; or if
// the target is absent, of the same for the CPU. Once something does, tensors that come within a factor of two count
// too. Pinning them may bring others to light.
std::vector<Overflow> find_overflows(const ir::Graph& graph, const CompileOptions& options, const Compilation& compiled,
                                     const SampleSource& samples, Reporter& reporter);

}  // namespace ingot
