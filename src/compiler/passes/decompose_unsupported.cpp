#include <limits>

#include "compiler/passes/analysis.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"

namespace ingot::passes {
namespace {

using ir::Value;

// With hidden keys up to a whole number of vectors, so that the rows of scores are aligned.
std::vector<Value> with_whole_vectors(ir::Builder& b, std::vector<Value> operands, int64_t lanes) {
  const Expr keys = b.shape(operands[1])[2];
  if (provably_multiple(keys, lanes) || keys.highest() < 4 * lanes) return operands;
  const Expr extra = ceildiv(keys, lanes) * lanes - keys;
  Shape scores = b.shape(operands[0]);
  const Value bias = operands.size() == 4 ? operands[3] : b.broadcast(b.scalar_like(operands[0], 0), {keys});
  const Value hidden = b.pad(bias, b.rank(bias) - 1, 0, extra, -std::numeric_limits<double>::infinity());
  scores[3] = keys + extra;
  return {operands[0], b.pad(operands[1], 2, 0, extra, 0.0), b.pad(operands[2], 2, 0, extra, 0.0),
          b.broadcast(hidden, scores)};
}

}  // namespace

ir::Graph decompose_unsupported(const ir::Graph& graph, const Formats& formats) {
  // These go first, since they decompose into products.
  const ir::Graph plain = rewrite(graph, [&](ir::Builder& b, const ir::Node& node, Value) -> std::optional<Value> {
    if (node.is<ir::SparseConv>() && !Formats::has_gemm(b.graph(), node)) return ir::decompose(b, node, node.operands);
    if (!node.is<ir::Attention>() || formats.has_fused_attention(b.graph(), node)) return std::nullopt;
    const int lanes = formats.target.backend == Backend::cuda ? 8 : formats.target.vector_bytes / 4;
    return ir::decompose(b, node, with_whole_vectors(b, node.operands, lanes));
  });
  Constants constants;
  return rewrite(plain, [&](ir::Builder& b, const ir::Node& node, Value old) -> std::optional<Value> {
    if (!node.is<ir::MatMul>() && !node.is<ir::Conv>()) return std::nullopt;
    if (constants.contains(plain, old) || Formats::has_gemm(b.graph(), node)) return std::nullopt;
    return ir::decompose(b, node, node.operands);
  });
}

}  // namespace ingot::passes
