// Takes the ranges of an int8 or fp8 compilation from a calibration cache, if that fits the model.
#pragma once

#include "driver/precision/measure_ranges.h"

namespace ingot {

// Says how much of the model the file covers, and refuses one that was made for another. The sample is in the model's
// own formats.
Ranges ranges_from_cache(const std::filesystem::path& path, const ir::Graph& graph, const Sample& sample,
                         const CompileOptions& options, Reporter& reporter);

}  // namespace ingot
