// Cutting one graph out of another, for the bodies of control nodes and for the pieces between them.
#pragma once

#include <functional>

#include "compiler/ir/graph.h"

namespace ingot::ir {

// Measure, If and Loop. They run in the graph's order, whether or not a node uses them, since they define sizes.
bool is_control(const Node& node);

// A control node or an External: only a run can tell what it gives.
bool is_opaque(const Node& node);
// In its shape or its own expressions, whatever its operands do.
bool uses_dimensions(const Node& node);

// For each value, whether it can be computed anywhere: it depends on no input and no opaque node.
std::vector<bool> find_self_contained(const Graph& graph);

struct Extract {
  Graph graph;                  // Without dimensions or origins.
  std::vector<Value> captures;  // What its inputs stand for, after the parameters.
};

// Copies `results`, `effects` and their ancestors, as far back as the parameters and the values that are outside.
Extract extract(const Graph& graph, const std::vector<Value>& parameters, const std::vector<Value>& results,
                const std::vector<Value>& effects, const std::function<bool(Value)>& is_outside);

std::vector<Shape> shapes_of(const Graph& graph, std::span<const Value> values);
std::vector<Value> output_values(const Graph& graph);

// Where a control node's result has a symbol for an axis, in place of what a tensor has: the symbol's new value.
std::vector<Assignment> bind_sizes(std::span<const Type> results, std::span<const Shape> shapes);

}  // namespace ingot::ir
