#include <algorithm>
#include <limits>

#include "compiler/passes/analysis.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"

namespace ingot::passes {
namespace {

using ir::MapOp;
using ir::ReduceOp;
using ir::Value;

// One block takes this many keys in about the time that the second kernel costs.
constexpr int64_t kMostUnsplitKeys = 512;
// A split should have a run of keys for each of its block's warps.
constexpr int64_t kLeastKeysOfSplit = 4 * ir::Attention::kSplitRun;
constexpr int64_t kMostSplits = 64;
constexpr int64_t kStatisticWidth = ir::Attention::kStatisticWidth;

// Rescales each split's sums to the largest score of all, and divides. `partial` is a split Attention.
Value combine(ir::Builder& b, Value partial, const Expr& width) {
  const Value sums = b.slice(partial, 4, 0, width);
  // Spreading the statistics over the columns gives all the reductions one domain, and so one kernel.
  const auto statistic = [&](int i) {
    std::vector<Expr> at = ir::coordinates(b.shape(sums));
    at[4] = width + i * kStatisticWidth + mod(at[4], kStatisticWidth);
    return b.view(partial, b.shape(sums), at);
  };
  const Value peaks = statistic(0);
  // As in `decompose`, a query that sees no key gives zeros, and the weights of any other sum to at least 1.
  const Value lowest = b.scalar_like(partial, std::numeric_limits<float>::lowest());
  const Value peak = b.map(MapOp::max, {b.reduce(ReduceOp::max, peaks, {3}), lowest});
  const Value factors = b.map(MapOp::exp, {b.sub(peaks, peak)});
  const Value total = b.reduce(ReduceOp::sum, b.mul(factors, statistic(1)), {3});
  return b.div(b.reduce(ReduceOp::sum, b.mul(factors, sums), {3}),
               b.map(MapOp::max, {total, b.scalar_like(partial, 1)}));
}

}  // namespace

ir::Graph split_attention(const ir::Graph& graph, const Formats& formats) {
  if (formats.target.backend != Backend::cuda) return graph;
  Constants constants;
  return rewrite(graph, [&](ir::Builder& b, const ir::Node& node, Value old) -> std::optional<Value> {
    if (!node.is<ir::Attention>() || constants.contains(graph, old) || !formats.has_few_queries(b.graph(), node))
      return std::nullopt;
    const Shape keys = b.shape(node.operands[ir::Attention::kKey]);
    // A block takes 16 of the queries that share a key head. The splits fill the SMs at whatever size the batch has.
    const Expr sharing = node.shape[1] == keys[1] ? 1 : floordiv(node.shape[1], keys[1]);
    const Expr blocks = max(keys[0] * keys[1] * ceildiv(sharing * node.shape[2], 16), 1);
    const int64_t most = std::min(kMostSplits, keys[2].highest() / kLeastKeysOfSplit);
    const Expr splits = max(min(floordiv(formats.target.multiprocessors, blocks), most), 1);
    if (keys[2].highest() <= kMostUnsplitKeys || splits.highest() == 1) return std::nullopt;

    ir::Attention attention = *node.as<ir::Attention>();
    attention.split = true;
    const Shape& shape = node.shape;
    const Value partial = b.add_node(attention, node.operands, DType::f32,
                                     {shape[0], shape[1], shape[2], splits, shape[3] + 2 * kStatisticWidth});
    return b.cast(b.reshape(combine(b, partial, shape[3]), shape), node.dtype);
  });
}

}  // namespace ingot::passes
