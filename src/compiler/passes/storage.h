// Where a tensor's elements lie in memory. Offsets and strides count elements.
#pragma once

#include <optional>
#include <vector>

#include "compiler/passes/analysis.h"

namespace ingot::passes {

// These take a node that has been given its storage.
const ir::Storage& storage_of(const ir::Node& node);
ir::Storage& storage_of(ir::Node& node);

// An order lists axes from the outermost in memory to the innermost.
std::vector<Expr> strides_in_order(const Shape& shape, const std::vector<int>& order);
std::vector<Expr> row_major_strides(const Shape& shape);
std::vector<int> memory_order(const ir::Node& node);

// Strides as numbers, at some sizes, for choosing between layouts. An axis along which a tensor repeats has 0.
using Pitches = std::vector<int64_t>;
Pitches pitches_of(const ir::Storage& storage, const SymbolValues& sizes);
std::vector<int> order_by_pitch(const Pitches& pitches);

// The tensor that this one lies inside, or itself.
ir::Value base_of(const ir::Graph& graph, ir::Value value);
// An element's position from the start of its tensor's base.
Expr position_in_base(const ir::Graph& graph, const Access& access);

// How far into its base the pointer lies that kernels get for a tensor. It takes as much of the tensor's offset as
// keeps it aligned, so that layers which differ only in that offset share a kernel.
int64_t pointer_offset(const ir::Storage& storage);
// An element's position from that pointer.
Expr storage_offset(const ir::Graph& graph, const Access& access);
// The most bytes that lie behind that pointer.
int64_t stored_bytes(const ir::Graph& graph, ir::Value value);

// A position that is linear in the coordinates.
struct Affine {
  Expr offset;
  std::vector<Expr> strides;  // 0 for an axis of size 1.
};
std::optional<Affine> as_affine(const Expr& position, int rank);

// Where a view of a stored tensor lies, from that tensor's pointer.
struct Strided : Affine {
  ir::Value source = 0;
};
std::optional<Strided> as_strided(const ir::Graph& graph, ir::Value value);

}  // namespace ingot::passes
