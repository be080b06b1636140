#include "compiler/passes/storage.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "compiler/ir/axes.h"

namespace ingot::passes {

const ir::Storage& storage_of(const ir::Node& node) {
  INGOT_CHECK(node.storage.has_value());
  return *node.storage;
}

ir::Storage& storage_of(ir::Node& node) {
  INGOT_CHECK(node.storage.has_value());
  return *node.storage;
}

std::vector<Expr> strides_in_order(const Shape& shape, const std::vector<int>& order) {
  std::vector<Expr> strides(shape.size());
  Expr stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride = stride * shape[*axis];
  }
  return strides;
}

std::vector<Expr> row_major_strides(const Shape& shape) {
  return strides_in_order(shape, ir::axes_between(0, static_cast<int>(shape.size())));
}

std::vector<int> memory_order(const ir::Node& node) {
  std::vector<int> order = ir::axes_between(0, node.rank());
  std::ranges::stable_sort(order, std::greater(), [&](int axis) {
    return node.shape[axis] == 1 ? INT64_MAX : storage_of(node).strides[axis].highest();
  });
  return order;
}

Pitches pitches_of(const ir::Storage& storage, const SymbolValues& sizes) {
  Pitches pitches;
  for (const Expr& stride : storage.strides) pitches.push_back(evaluate(stride, sizes));
  return pitches;
}

std::vector<int> order_by_pitch(const Pitches& pitches) {
  std::vector<int> order = ir::axes_between(0, static_cast<int>(pitches.size()));
  std::ranges::stable_sort(order, std::greater(),
                           [&](int axis) { return pitches[axis] == 0 ? INT64_MAX : pitches[axis]; });
  return order;
}

ir::Value base_of(const ir::Graph& graph, ir::Value value) {
  const std::optional<ir::Placement>& inside = storage_of(graph[value]).inside;
  return inside ? inside->base : value;
}

Expr position_in_base(const ir::Graph& graph, const Access& access) {
  const ir::Storage& storage = storage_of(graph[access.value]);
  Expr position = storage.inside ? storage.inside->offset : 0;
  for (size_t axis = 0; axis < access.at.size(); ++axis) position = position + access.at[axis] * storage.strides[axis];
  return position;
}

int64_t pointer_offset(const ir::Storage& storage) {
  if (!storage.inside || !storage.inside->offset.is_constant()) return 0;
  const int64_t multiple = kPortAlignment / size_of(storage.dtype);
  return storage.inside->offset.value() / multiple * multiple;
}

Expr storage_offset(const ir::Graph& graph, const Access& access) {
  return position_in_base(graph, access) - pointer_offset(storage_of(graph[access.value]));
}

int64_t stored_bytes(const ir::Graph& graph, ir::Value value) {
  const ir::Storage& storage = storage_of(graph[value]);
  // It goes by each size's own bound, since one size may shrink as another grows.
  Expr elements = 1;
  for (const Expr& extent : graph[base_of(graph, value)].shape)
    elements = elements * std::max<int64_t>(0, extent.highest());
  return ((elements - pointer_offset(storage)) * size_of(storage.dtype)).value();
}

std::optional<Affine> as_affine(const Expr& position, int rank) {
  const std::vector<Expr> origin(rank);
  Affine affine{ir::at_coordinates(position, origin), {}};
  for (int axis = 0; axis < rank; ++axis) {
    const std::optional<Expr> stride = coefficient_of(position, ir::coordinate(axis, 2).name());
    if (!stride || ir::at_coordinates(*stride, origin) != *stride) return std::nullopt;
    affine.strides.push_back(*stride);
  }
  return affine;
}

std::optional<Strided> as_strided(const ir::Graph& graph, ir::Value value) {
  const Access access = look_through_views(graph, value);
  std::optional<Affine> affine = as_affine(storage_offset(graph, access), graph[value].rank());
  return affine ? std::optional(Strided{std::move(*affine), access.value}) : std::nullopt;
}

}  // namespace ingot::passes
