// Cutting one graph out of another, for the bodies of control nodes and for the pieces between them.
#pragma once

#include <functional>

#include "compiler/ir/graph.h"
#include "compiler/ir/traits.h"

namespace ingot::ir {

// Whether a dimension occurs in the node's shape or its own expressions. Its operands don't count.
bool uses_dimensions(const Node& node);

// For each value, whether it can be computed anywhere, because it depends on no opaque node such as an input.
std::vector<bool> find_self_contained(const Graph& graph);

struct Extract {
  Graph graph;                  // It has no dimensions or origins of its own.
  std::vector<Value> captures;  // The outer values that its inputs stand for, after the parameters.
};

// Copies `results`, `effects` and their ancestors, as far back as the parameters and the values that are outside.
Extract extract(const Graph& graph, const std::vector<Value>& parameters, const std::vector<Value>& results,
                const std::vector<Value>& effects, const std::function<bool(Value)>& is_outside);

std::vector<Shape> shapes_of(const Graph& graph, std::span<const Value> values);
std::vector<Value> output_values(const Graph& graph);

// A control node's result may have a symbol where a tensor that stands for it has a size. This returns the value that
// each such symbol takes.
std::vector<Assignment> bind_sizes(std::span<const Type> results, std::span<const Shape> shapes);

}  // namespace ingot::ir
