// A model with several entry points is one graph, in which they lie side by side and share no node. So whatever goes
// through a graph's layers or its origins needn't know about functions. The compiler takes them apart first.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "compiler/ir/graph.h"

namespace ingot::ir {

struct NamedGraph {
  std::string name;
  Graph graph;
};

// Adds a function to a model. Its origins must start with the model's. In the model, a dimension's name may stand for
// several functions' dimensions, and has the first one's range.
void add_function(Graph& model, NamedGraph function);

// Each result has all of the model's origins and state. A graph without entry points is the function "forward".
std::vector<NamedGraph> split_functions(Graph model);

// Leaves each function of the plan only its own origins, and renumbers those of its launches.
void keep_own_origins(std::span<const EntryPoint> functions, Plan& plan);

}  // namespace ingot::ir
