// An exporter names tensors by counting, as in relu_3 and val_130, so in another export a name may mean another tensor.
#pragma once

#include <set>
#include <string>

#include "compiler/ir/graph.h"

namespace ingot {

// Of a calibration cache's names for the graph's tensors, those that its other names show to be counted differently.
std::set<std::string> find_renumbered(const std::set<std::string>& listed, const ir::Graph& graph);

}  // namespace ingot
