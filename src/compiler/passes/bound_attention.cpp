// The bounds come from the mask's values and not from how it was spelled, so a causal mask with an offset, padding and
// a sliding window all skip their hidden keys.
#include <limits>
#include <map>
#include <string>
#include <utility>

#include "base/format.h"
#include "compiler/passes/analysis.h"
#include "compiler/passes/masks.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"

namespace ingot::passes {
namespace {

using ir::MapOp;
using ir::ReduceOp;
using ir::Value;

// A key whose bias is this far below the largest of its query has no weight, unless the scores themselves span about
// all that fp16 can hold. It is the distance that counts, because a query whose keys all have the same huge but finite
// bias attends to all of them.
constexpr double kHidingDistance = 6e4;

// With no more keys than this, skipping some saves less than the reduction's launch costs.
int64_t most_unbounded_keys(const Formats& formats, const ir::Graph& graph, const ir::Node& attention) {
  if (formats.target.backend == Backend::cpu) return 16;
  return formats.has_few_queries(graph, attention) ? 128 : 512;
}

// Returns the operands kLeading, kTrailing and kNonzero, with the first three axes of `bias`.
ir::Values find_bounds(ir::Builder& b, Value bias) {
  bias = b.cast(bias, ir::arithmetic_dtype(b.dtype(bias)));
  const Shape shape = b.shape(bias);
  const Value threshold = b.sub(b.reduce(ReduceOp::max, bias, {3}), b.scalar_like(bias, kHidingDistance));
  // Neither comparison holds for a NaN, which so stays visible.
  const Value hidden = b.map(
      MapOp::bit_or, {b.map(MapOp::less, {bias, threshold}),
                      b.map(MapOp::equal, {bias, b.scalar_like(bias, -std::numeric_limits<double>::infinity())})});
  const Value key = b.cast(b.index({shape[3]}, ir::coordinate(0, shape[3])), DType::i32);
  const Value keys = b.cast(b.index({}, shape[3]), DType::i32);
  const Value one = b.scalar(DType::i32, int64_t{1});
  const Value leading = b.reduce(ReduceOp::min, b.select(hidden, keys, key), {3});
  const Value trailing = b.reduce(ReduceOp::min, b.select(hidden, keys, b.sub(b.sub(keys, one), key)), {3});
  const Value is_zero = b.map(MapOp::equal, {bias, b.scalar_like(bias, 0)});
  const Value others = b.select(hidden, one, b.sub(one, b.cast(is_zero, DType::i32)));
  return {leading, trailing, b.sub(b.sub(b.reduce(ReduceOp::sum, others, {3}), leading), trailing)};
}

}  // namespace

ir::Graph bound_attention(const ir::Graph& graph, const Formats& formats) {
  const std::vector<bool> masked = find_masked(graph);
  Constants constants;
  std::map<std::string, ir::Values> known;
  return rewrite(graph, [&](ir::Builder& b, ir::Node node, Value old) -> std::optional<Value> {
    auto* attention = std::get_if<ir::Attention>(&node.op);
    if (attention == nullptr || !attention->biased || constants.contains(graph, old)) return std::nullopt;
    Shape shape = b.shape(node.operands[ir::Attention::kBias]);
    if (shape[3].highest() <= most_unbounded_keys(formats, graph, graph[old])) return std::nullopt;
    const Access bias = look_through_views(b.graph(), node.operands[ir::Attention::kBias]);
    // A bias for each head with no mask in it is a learned one, which hides nothing and is large to search.
    const bool learned = uses_axis(bias.at, 1) && !masked[graph[old].operands[ir::Attention::kBias]];
    if (learned || !uses_axis(bias.at, 3)) return std::nullopt;

    for (const int axis : {0, 1, 2}) shape[axis] = uses_axis(bias.at, axis) ? shape[axis] : 1;
    ir::Values& bounds = known[strformat("{} {} {}", bias.value, to_string(bias.at), to_string(shape))];
    if (bounds.empty()) bounds = find_bounds(b, b.view(bias.value, shape, bias.at));
    for (const Value bound : bounds)
      node.operands.push_back(b.broadcast(bound, {node.shape[0], node.shape[1], node.shape[2], 1}));
    attention->bounded = true;
    return b.add_node(std::move(node.op), std::move(node.operands), node.dtype, std::move(node.shape));
  });
}

}  // namespace ingot::passes
