// Where the layers of an int8 or fp8 compilation get their ranges.
#pragma once

#include "driver/precision/measure_ranges.h"

namespace ingot {

// The layers that would run in 8 bits if their data had a range.
std::vector<Layer> layers_in_need(const ir::Graph& graph, const CompileOptions& options);

// Returns the origins of the layers whose activations have no range here.
std::vector<int> without_range(const std::vector<Layer>& layers, const Ranges& ranges);

void note_without_range(const ir::Graph& graph, const std::vector<int>& origins, std::string_view reason,
                        Reporter& reporter);

// Calibrates only what the layers need, by the default method.
Ranges ranges_from_samples(const SampleSource& samples, const ir::Graph& graph, const CompileOptions& options,
                           Reporter& reporter);

// Whether some layers need ranges, and the model has no scales of its own for any layer.
bool needs_ranges(const ir::Graph& graph, const CompileOptions& options);

// Names the layers whose own scales keep them from the precision that was asked for.
void note_own_scales(const ir::Graph& graph, const CompileOptions& options, Reporter& reporter);

}  // namespace ingot
