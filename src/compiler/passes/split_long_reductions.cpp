#include "compiler/passes/analysis.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"

namespace ingot::passes {

ir::Graph split_long_reductions(const ir::Graph& graph, const Formats& formats) {
  if (formats.target.backend != Backend::cuda) return graph;
  // A block takes at least 16 neighbouring results, so this many results give each SM two blocks. A second launch costs
  // about as much as reducing a few thousand elements for each result, so a shorter reduction isn't split.
  const int64_t enough_results = int64_t{32} * formats.target.multiprocessors;
  constexpr int64_t kLeastLength = 2048;
  const SymbolValues sizes = tuned_sizes(graph);
  return rewrite(graph, [&](ir::Builder& b, const ir::Node& node, ir::Value /*old*/) -> std::optional<ir::Value> {
    const auto* reduce = node.as<ir::Reduce>();
    if (reduce == nullptr || reduce->axes.size() < 2 || ir::arithmetic_dtype(node.dtype) != node.dtype)
      return std::nullopt;
    const Shape shape = b.shape(node.operands[0]);
    const int64_t results = evaluate(product(node.shape), sizes);
    const int inner = reduce->axes.back();
    if (results >= enough_results || evaluate(product(shape), sizes) < results * kLeastLength ||
        evaluate(shape[inner], sizes) < 32) {
      return std::nullopt;
    }
    const ir::Value partial = b.reduce(reduce->op, node.operands[0], {inner});
    return b.reduce(reduce->op, partial, {reduce->axes.begin(), reduce->axes.end() - 1});
  });
}

}  // namespace ingot::passes
