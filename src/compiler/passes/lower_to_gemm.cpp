#include <algorithm>
#include <map>
#include <string>

#include "base/format.h"
#include "compiler/ir/axes.h"
#include "compiler/passes/choose_precision.h"
#include "compiler/passes/linear.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"

namespace ingot::passes {
namespace {

using ir::Value;

// [G, N, C, taps] to the blocks that ir::Gemm describes.
Value pack_weights(ir::Builder& b, Value weights, const Expr& channels, const Expr& n, const GemmFormat& format) {
  const Shape from = b.shape(weights);
  const int64_t c = format.channel_block;
  const Expr column_blocks = ceildiv(from[1], n);
  const Expr channel_blocks = ceildiv(channels, c);
  // The digits of a column within its block, in the order in which they are stored.
  const Shape digits = format.tensor_cores ? Shape{floordiv(n, 32), 4, 4, 2} : Shape{n, 1, 1, 1};
  const Shape shape{from[0], column_blocks, from[3], channel_blocks, digits[0], digits[1], digits[2], digits[3], c};
  const std::vector<Expr> at = ir::coordinates(shape);
  const Expr column = format.tensor_cores ? at[4] * 32 + at[6] * 8 + at[5] * 2 + at[7] : at[4];
  const Value blocks = b.view(weights, shape, {at[0], at[1] * n + column, at[3] * c + at[8], at[2]}, 0.0);
  return b.reshape(blocks, {from[0], column_blocks, from[3] * channel_blocks, n, c});
}

// The inverse for one matrix: a view [N, C] of its blocks.
Value unpack_weights(ir::Builder& b, Value packed, const Shape& shape, const GemmFormat& format) {
  const Expr n = b.shape(packed)[3];
  const int64_t c = format.channel_block;
  const std::vector<Expr> at = ir::coordinates(shape);
  Expr column = mod(at[0], n);
  if (format.tensor_cores) {
    column =
        floordiv(column, 32) * 32 + floordiv(mod(column, 8), 2) * 8 + floordiv(mod(column, 32), 8) * 2 + mod(column, 2);
  }
  return b.view(packed, shape, {0, floordiv(at[0], n), floordiv(at[1], c), column, mod(at[1], c)});
}

// `data` is [G, M, spatial..., C] and `weights` is [G, N, C, taps].
Value gemm(ir::Builder& b, const Formats& formats, const ir::Node& node, Value data, Value weights,
           const ir::Window& window) {
  const GemmFormat format = formats.gemm(b.graph(), node);
  Shape shape = b.shape(data);
  const Expr channels = ceildiv(shape.back(), format.channel_multiple) * format.channel_multiple;
  data = b.pad(data, b.rank(data) - 1, 0, channels - shape.back(), 0.0);
  for (size_t axis = 0; axis < window.size(); ++axis) {
    shape[2 + axis] = ir::window_positions(window[axis], shape[2 + axis]);
  }
  shape.back() = b.shape(weights)[1];
  weights = pack_weights(b, weights, channels, formats.column_block(format, shape.back()), format);
  return b.add_node(ir::Gemm{window, format.tensor_cores}, {data, weights}, node.dtype, shape);
}

// [G, K, N] to the [G, N, K, 1] that `gemm` takes.
Value as_weights(ir::Builder& b, Value matrices, const Expr& groups, const Expr& depth, const Expr& columns) {
  return b.transpose(b.reshape(matrices, {groups, depth, columns, 1}), {0, 2, 1, 3});
}

Value lower_matmul(ir::Builder& b, const Formats& formats, const ir::Node& node) {
  const Expr depth = b.shape(node.operands[ir::kData]).back();
  const Expr& columns = node.shape.back();
  Value right = node.operands[ir::kWeights];
  Expr groups = product(std::span(node.shape).first(node.rank() - 2));
  Expr rows = node.shape.end()[-2];
  if (const std::optional<Access> matrix = shared_matrix(b.graph(), right)) {
    right = b.view(matrix->value, {depth, columns}, matrix->at);
    rows = groups * rows;
    groups = 1;
  }
  const Value weights = as_weights(b, right, groups, depth, columns);
  return b.reshape(gemm(b, formats, node, b.reshape(node.operands[ir::kData], {groups, rows, depth}), weights, {}),
                   node.shape);
}

Value lower_conv(ir::Builder& b, const Formats& formats, const ir::Node& node) {
  const ir::Conv& conv = *node.as<ir::Conv>();
  const Shape kernel = b.shape(node.operands[ir::kWeights]);
  const Value weights = b.reshape(node.operands[ir::kWeights], {conv.groups, floordiv(kernel[0], conv.groups),
                                                                kernel[1], product(std::span(kernel).subspan(2))});

  // [M, G * C, spatial...] to [G, M, spatial..., C]. TMA's windows are 2-D, so a line becomes an image of one row.
  ir::Window window = conv.window;
  Shape split = b.shape(node.operands[ir::kData]);
  if (window.size() == 1) {
    window.insert(window.begin(), ir::WindowAxis{});
    split.insert(split.begin() + 2, 1);
  }
  split[1] = kernel[1];
  split.insert(split.begin() + 1, conv.groups);
  const int rank = static_cast<int>(split.size());
  std::vector<int> order{1, 0};
  for (int axis = 3; axis < rank; ++axis) order.push_back(axis);
  order.push_back(2);
  const Value data = b.transpose(b.reshape(node.operands[ir::kData], split), order);

  Value result = 0;
  if (conv.groups == 1 && std::ranges::count(window, ir::WindowAxis{}) == std::ssize(window)) {
    Shape shape = b.shape(data);
    const Value pixels = b.reshape(data, {1, product(std::span(shape).first(rank - 1)), kernel[1]});
    shape.back() = kernel[0];
    result = b.reshape(gemm(b, formats, node, pixels, weights, {}), shape);
  } else {
    result = gemm(b, formats, node, data, weights, window);
  }
  return b.reshape(b.transpose(result, ir::inverse_order(order)), node.shape);
}

Value lower_sparse_conv(ir::Builder& b, const Formats& formats, const ir::Node& node) {
  const GemmFormat format = formats.gemm(b.graph(), node);
  const Shape kernel = b.shape(node.operands[ir::kWeights]);
  const Expr channels = ceildiv(kernel[2], format.channel_multiple) * format.channel_multiple;
  const Expr depth = kernel[1] * channels;
  const Value rows = b.pad(node.operands[ir::kData], 1, 0, channels - kernel[2], 0.0);
  const Value data = b.reshape(rows, {1, b.shape(rows)[0], channels});
  Value weights =
      b.reshape(b.pad(node.operands[ir::kWeights], 2, 0, channels - kernel[2], 0.0), {1, kernel[0], depth, 1});
  weights = pack_weights(b, weights, depth, formats.column_block(format, kernel[0]), format);
  const Value result =
      b.add_node(ir::Gemm{.interleaved = format.tensor_cores, .sparse = true},
                 {data, weights, node.operands[ir::kSources]}, node.dtype, {1, node.shape[0], node.shape[1]});
  return b.reshape(result, node.shape);
}

// A language model often ties its embedding table [N, K] to the weights [K, N] of its last layer. The lookup then reads
// the Gemm's packed weights, and the engine stores the table once.
class TiedEmbeddings {
 public:
  TiedEmbeddings(const ir::Graph& graph, Constants& constants, const Formats& formats)
      : graph_(graph), constants_(constants) {
    for (Value value = 0; value < graph.size(); ++value) {
      const ir::Node& node = graph[value];
      if (!node.is<ir::MatMul>() || constants.contains(graph, value)) continue;
      const std::optional<Access> matrix = shared_matrix(graph, node.operands[ir::kWeights]);
      if (!matrix || !constants.contains(graph, matrix->value)) continue;
      const Shape shape{graph[node.operands[ir::kData]].shape.back(), node.shape.back()};
      const GemmFormat format = formats.gemm(graph, node);
      layers_.emplace(key_of(*matrix, shape), Layer{format, formats.column_block(format, shape[1])});
    }
  }

  // Takes a Gather of the new graph, and its value in the old one.
  std::optional<Value> lower(ir::Builder& b, const Formats& formats, ir::Node node, Value old) const {
    if (!is_embedding(graph_, constants_, graph_[old])) return std::nullopt;
    const Shape table = b.shape(node.operands[ir::Gather::kData]);
    const Shape shape{table[1], table[0]};
    const std::vector<Expr> transposed{ir::coordinate(1, table[0]), ir::coordinate(0, table[1])};
    const auto layer =
        layers_.find(key_of(look_through_views(graph_, {graph_[old].operands[ir::Gather::kData], transposed}), shape));
    if (layer == layers_.end() || layer->second.format.operand != formats.narrowed(node)) return std::nullopt;
    const auto& [format, n] = layer->second;

    // These are the steps of lower_matmul, so the weight store finds the two to be one.
    const Access matrix = look_through_views(b.graph(), {node.operands[ir::Gather::kData], transposed});
    const Value weights = as_weights(b, b.view(matrix.value, shape, matrix.at), 1, shape[0], shape[1]);
    const Expr channels = ceildiv(shape[0], format.channel_multiple) * format.channel_multiple;
    const Value packed = b.map(ir::MapOp::copy, {pack_weights(b, weights, channels, n, format)});
    node.operands[ir::Gather::kData] = unpack_weights(b, packed, table, format);
    return b.add_node(std::move(node.op), std::move(node.operands), node.dtype, std::move(node.shape));
  }

 private:
  struct Layer {
    GemmFormat format;
    Expr column_block;
  };

  static std::string key_of(const Access& matrix, const Shape& shape) {
    return strformat("{} {} {}", matrix.value, to_string(matrix.at), to_string(shape));
  }

  const ir::Graph& graph_;
  Constants& constants_;
  std::map<std::string, Layer> layers_;
};

}  // namespace

ir::Graph lower_to_gemm(const ir::Graph& graph, const Formats& formats) {
  Constants constants;
  const TiedEmbeddings embeddings(graph, constants, formats);
  return rewrite(graph, [&](ir::Builder& b, const ir::Node& node, Value old) -> std::optional<Value> {
    if (constants.contains(graph, old)) return std::nullopt;
    if (node.is<ir::MatMul>()) return lower_matmul(b, formats, node);
    if (node.is<ir::Conv>()) return lower_conv(b, formats, node);
    if (node.is<ir::SparseConv>()) return lower_sparse_conv(b, formats, node);
    if (node.is<ir::Gather>()) return embeddings.lower(b, formats, node, old);
    return std::nullopt;
  });
}

}  // namespace ingot::passes
