// Questions that passes and code generation ask about a graph.
#pragma once

#include <concepts>
#include <optional>
#include <vector>

#include "compiler/ir/builder.h"

namespace ingot::passes {

// Says which values the compiler can compute: those that depend on no dimension, and only on foldable nodes. The graph
// may grow between calls.
class Constants {
 public:
  bool contains(const ir::Graph& graph, ir::Value value);

 private:
  std::vector<bool> known_;
};

// The distinct nodes that use each value. An output counts as a use by kOutside.
constexpr ir::Value kOutside = -1;
std::vector<std::vector<ir::Value>> find_users(const ir::Graph& graph);

// Whether the node is any of these elementwise operations.
bool is_map(const ir::Node& node, std::same_as<ir::MapOp> auto... ops) {
  const auto* map = node.as<ir::Map>();
  return map != nullptr && ((map->op == ops) || ...);
}
// Whether the node's storage says that it must be in memory.
bool is_required(const ir::Node& node);

// Finds the squares, powers and exponentials that are used only on the way into a reduction. They may be far larger
// than any activation, so they must never be stored in 16 bits.
std::vector<bool> find_summands(const ir::Graph& graph);

// These give each dimension the size that kernels are tuned for, or its largest size.
SymbolValues tuned_sizes(const ir::Graph& graph);
SymbolValues largest_sizes(const ir::Graph& graph);

// An element of a tensor.
struct Access {
  ir::Value value = 0;
  std::vector<Expr> at;
};

// Follows an element through views, until one that has a fill or must be stored.
Access look_through_views(const ir::Graph& graph, Access access);
// This does the same, starting from the value's own coordinates.
Access look_through_views(const ir::Graph& graph, ir::Value value);

std::vector<Expr> at_coordinates(std::vector<Expr> exprs, std::span<const Expr> values);
bool uses_axis(std::span<const Expr> exprs, int axis);

// Whether the value is a view that repeats along this axis.
bool repeats_along(const ir::Graph& graph, ir::Value value, int axis);
// Whether it is a view with more elements than its operand, through repeats, overlapping windows or padding.
bool is_expanding_view(const ir::Graph& graph, ir::Value value);

// If the value is a single number or a broadcast of one, returns that number. A constant that is marked `in_memory`
// doesn't count.
std::optional<ir::Scalar> uniform_value(const ir::Graph& graph, ir::Value value);

// Equal for two nodes that give the same result from the same operands.
std::string key_without_operands(const ir::Node& node);

// Where a view puts its operand's element `at`. Returns nothing unless it only reshapes and transposes.
std::optional<std::vector<Expr>> invert_view(const ir::Graph& graph, const ir::Node& view, const std::vector<Expr>& at);

}  // namespace ingot::passes
