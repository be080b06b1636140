#include "compiler/passes/choose_precision.h"
#include "compiler/passes/packing.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"

namespace ingot::passes {

ir::Graph tie_embeddings(const ir::Graph& graph, const Formats& formats, const WeightUses& uses) {
  Constants constants;
  return rewrite(graph, [&](ir::Builder& b, ir::Node node, ir::Value old) -> std::optional<ir::Value> {
    if (!is_embedding(graph, constants, graph[old]) || constants.contains(graph, old)) return std::nullopt;
    ir::Value& data = node.operands[ir::Gather::kData];
    const Shape table = b.shape(data);
    const Shape shape{table[1], table[0]};
    const Access matrix =
        look_through_views(b.graph(), {data, {ir::coordinate(1, table[0]), ir::coordinate(0, table[1])}});
    const GemmFormat format = formats.gemm(b.graph(), node);
    if (!uses.is_linear(b.graph(), matrix, shape) || format.operand != formats.narrowed(node)) return std::nullopt;

    // These are the steps that lower_to_gemm and assign_buffers take, so the weight store finds the two to be one.
    const ir::Value weights = as_weights(b, b.view(matrix.value, shape, matrix.at), 1, shape[0], shape[1]);
    const Expr channels = ceildiv(shape[0], format.channel_multiple) * format.channel_multiple;
    const ir::Value packed = pack_weights(b, weights, channels, formats.column_tile(format, shape[1]), format);
    data = unpack_weights(b, b.map(ir::MapOp::copy, {packed}), table, format);
    return b.add_node(std::move(node.op), std::move(node.operands), node.dtype, std::move(node.shape));
  });
}

}  // namespace ingot::passes
