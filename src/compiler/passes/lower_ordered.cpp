// The kernels of Scan, Merge and Scatter do sequential work in each thread, so this pass cuts long axes up until there
// are enough threads.
#include <limits>

#include "base/error.h"
#include "compiler/passes/analysis.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"

namespace ingot::passes {
namespace {

using ir::Value;

constexpr int64_t kLongestScan = 256;
constexpr int64_t kScanTile = 64;
// Up to this many updates, looking at each is cheaper than sorting them.
constexpr int64_t kMostUnsortedUpdates = 16;

ir::MapOp map_of(ir::ReduceOp op) {
  switch (op) {
    case ir::ReduceOp::sum: return ir::MapOp::add;
    case ir::ReduceOp::prod: return ir::MapOp::mul;
    case ir::ReduceOp::min: return ir::MapOp::min;
    case ir::ReduceOp::max: return ir::MapOp::max;
  }
  fail("internal error: unknown reduction");
}

// A hierarchical scan. Each tile is scanned alone, and is then combined with the scanned totals of the tiles before it.
Value scan_in_tiles(ir::Builder& b, ir::ReduceOp op, Value x, int axis) {
  Shape shape = b.shape(x);
  const Expr length = shape[axis];
  if (length.highest() <= kLongestScan) return b.scan(op, x, axis);
  const DType dtype = b.dtype(x);
  const ir::Scalar identity = identity_of(op, ir::arithmetic_dtype(dtype));
  const Expr count = ceildiv(length, kScanTile);
  Shape tiled = shape;
  tiled[axis] = kScanTile;
  tiled.insert(tiled.begin() + axis, count);
  shape[axis] = count * kScanTile;

  const Value padded = b.pad(b.cast(x, ir::arithmetic_dtype(dtype)), axis, 0, shape[axis] - length, identity);
  const Value inner = b.scan(op, b.reshape(padded, tiled), axis + 1);
  const Value totals = scan_in_tiles(b, op, b.slice(inner, axis + 1, kScanTile - 1, 1), axis);
  const Value whole = b.map(map_of(op), {b.pad(totals, axis, 1, -1, identity), inner});
  return b.cast(b.slice(b.reshape(whole, shape), axis, 0, length), dtype);
}

// A merge sort of positions. A run never keeps more than the `count` that are wanted, so a selection costs less.
Value sort_by_merging(ir::Builder& b, Value keys, const Expr& count, bool descending) {
  const Expr rows = b.shape(keys)[0];
  const Expr length = b.shape(keys)[1];
  // With an odd number of runs, the last is paired with a run that points at this extra key, which sorts after all the
  // others.
  ir::Scalar last = identity_of(descending ? ir::ReduceOp::max : ir::ReduceOp::min, b.dtype(keys));
  if (is_float(b.dtype(keys)) && !descending) last = std::numeric_limits<double>::quiet_NaN();
  const int64_t extra = length.highest();
  keys = b.pad(keys, 1, 0, extra + 1 - length, last);

  const Value positions = b.cast(b.index({length, 1}, ir::coordinate(0, length)), DType::i32);
  Value runs = b.broadcast(positions, {rows, length, 1});
  while (b.shape(runs)[1].highest() > 1) {
    const Shape from = b.shape(runs);
    const Shape paired{rows, ceildiv(from[1], 2), 2, from[2]};
    const std::vector<Expr> at = ir::coordinates(paired);
    const Value pairs = b.view(runs, paired, {at[0], 2 * at[1] + at[2], at[3]}, extra);
    const Shape merged{rows, paired[1], min(2 * from[2], count.highest())};
    runs = b.add_node(ir::Merge{descending}, {keys, pairs}, DType::i32, merged);
  }
  return b.view(runs, {rows, count}, {ir::coordinate(0, rows), 0, ir::coordinate(1, count)});
}

// The sort is stable, so updates to one place keep their order.
Value scatter_sorted(ir::Builder& b, const ir::Node& node) {
  const Value indices = node.operands[ir::Scatter::kIndices];
  const Value updates = node.operands[ir::Scatter::kUpdates];
  const Shape shape = b.shape(updates);
  const Value order = sort_by_merging(b, indices, shape[1], false);
  const std::vector<Expr> at = ir::coordinates(shape);
  const Value sorted_indices = b.gather(indices, {order}, {{1}, {at[0], 0}}, b.shape(indices));
  const Value sorted_updates =
      b.gather(updates, {b.reshape(order, {shape[0], shape[1], 1})}, {{1}, {at[0], 0, at[2]}}, shape);
  return b.scatter(node.operands[ir::Scatter::kData], sorted_indices, sorted_updates,
                   {node.as<ir::Scatter>()->op, true});
}

}  // namespace

ir::Graph lower_ordered(const ir::Graph& graph) {
  Constants constants;
  return rewrite(graph, [&](ir::Builder& b, const ir::Node& node, Value old) -> std::optional<Value> {
    if (constants.contains(graph, old)) return std::nullopt;
    if (const auto* scan = node.as<ir::Scan>()) return scan_in_tiles(b, scan->op, node.operands[0], scan->axis);
    if (const auto* sort = node.as<ir::Sort>()) {
      if (product(node.shape) == 0) return b.broadcast(b.scalar(DType::i32, int64_t{0}), node.shape);
      return sort_by_merging(b, node.operands[0], node.shape[1], sort->descending);
    }
    const auto* scatter = node.as<ir::Scatter>();
    if (scatter == nullptr) return std::nullopt;
    if (product(b.shape(node.operands[ir::Scatter::kUpdates])) == 0) return node.operands[ir::Scatter::kData];
    if (scatter->sorted || b.shape(node.operands[ir::Scatter::kIndices])[1].highest() <= kMostUnsortedUpdates)
      return std::nullopt;
    return scatter_sorted(b, node);
  });
}

}  // namespace ingot::passes
