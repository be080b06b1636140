// What an engine without plugins does where a plugin's edges would be, so that one can be generated to fit in there.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/kernelgen/region.h"

namespace ingot::kernelgen {

struct Surroundings {
  std::map<std::string, Edge> edges;
  // For each kernel, the names of the model's nodes that it computes. Those that only move elements are left out.
  std::vector<std::vector<std::string>> kernels;
};

// Lowers an imported graph, but compiles nothing. `tensors` are the model's names for those on the edges. The result
// leaves out the graph's own outputs, which lie in the caller's memory, and any name that is no tensor of the graph.
Surroundings find_surroundings(const ir::Graph& graph, const std::vector<std::string>& tensors);

}  // namespace ingot::kernelgen
