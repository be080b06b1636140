// Calibration proper: runs a model over samples, and gives its tensors their ranges.
#pragma once

#include "compiler/api/compile.h"
#include "driver/inputs/samples.h"
#include "driver/precision/calibration_cache.h"
#include "driver/precision/range_methods.h"

namespace ingot {

// Returns the method that suits int8 or fp8.
RangeMethod default_range_method(Precision precision);

// `engine` says how to run the graph, on this machine. A tensor that was always zero gets no range. Infinities and NaNs
// are left out, as in a mask, but are an error in the data of a layer with weights.
Ranges measure_ranges(const ir::Graph& graph, const std::vector<ir::Output>& tensors, const SampleSource& samples,
                      RangeMethod method, const CompileOptions& engine, Reporter& reporter);

}  // namespace ingot
