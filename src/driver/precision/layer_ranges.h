// Where the layers of an int8 or fp8 compilation get their ranges.
#pragma once

#include "driver/precision/measure_ranges.h"

namespace ingot {

// Says how much of the model the file covers, and refuses one that was made for another.
Ranges ranges_from_cache(const std::filesystem::path& path, const ir::Graph& graph, const CompileOptions& options,
                         Reporter& reporter);

// Calibrates only what the layers need, by the default method.
Ranges ranges_from_samples(const SampleSource& samples, const ir::Graph& graph, const CompileOptions& options,
                           Reporter& reporter);

// Whether layers need ranges, and the model comes with scales for none.
bool needs_ranges(const ir::Graph& graph, const CompileOptions& options);

// Names the layers whose own scales keep them from the precision that was asked for.
void note_own_scales(const ir::Graph& graph, const CompileOptions& options, Reporter& reporter);

}  // namespace ingot
