#include "compiler/codegen/upsampling.h"

#include "compiler/passes/storage.h"

namespace ingot::codegen {
namespace {

// This covers doubling each axis of a volume. More stores than that would hold a GEMM's epilogue up for longer than a
// kernel of their own takes.
constexpr int64_t kMostCopies = 8;

// The axis of the result and the factor that give this coordinate of the source.
std::optional<std::pair<int, int64_t>> match(const Expr& coordinate, const Expr& extent, const Shape& shape) {
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    for (int64_t factor = 1; factor <= kMostCopies; ++factor) {
      if (shape[axis] == extent * factor && coordinate == floordiv(ir::coordinate(axis, shape[axis]), factor))
        return {{axis, factor}};
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<std::vector<Expr>> Upsampling::copies_of(const std::vector<Expr>& at) const {
  std::vector<std::vector<Expr>> copies(1);
  for (const auto& [source_axis, factor] : axes) {
    std::vector<std::vector<Expr>> longer;
    for (const std::vector<Expr>& start : copies) {
      for (int64_t i = 0; i < factor; ++i)
        longer.emplace_back(start).push_back(source_axis < 0 ? 0 : at[source_axis] * factor + i);
    }
    copies = std::move(longer);
  }
  return copies;
}

std::optional<Upsampling> as_upsampling(const ir::Graph& graph, ir::Value copy) {
  const ir::Node& node = graph[copy];
  if (!passes::is_map(node, ir::MapOp::copy) || !passes::is_required(node) || node.rank() == 0) return std::nullopt;
  const passes::Access access = passes::look_through_views(graph, node.operands[0]);
  const Shape& from = graph[access.value].shape;
  Upsampling upsampling{access.value, std::vector<Upsampling::Axis>(node.rank())};
  int64_t copies = 1;
  for (int source_axis = 0; source_axis < std::ssize(from); ++source_axis) {
    if (from[source_axis] == 1) continue;
    const auto found = match(access.at[source_axis], from[source_axis], node.shape);
    if (!found || upsampling.axes[found->first].source_axis >= 0) return std::nullopt;
    upsampling.axes[found->first] = {source_axis, found->second};
    copies *= found->second;
  }
  const bool covers_all = product(node.shape) == product(from) * copies;
  const bool keeps_vectors = upsampling.axes[passes::memory_order(node).back()].factor == 1;
  if (!covers_all || !keeps_vectors || copies == 1 || copies > kMostCopies) return std::nullopt;
  return upsampling;
}

}  // namespace ingot::codegen
