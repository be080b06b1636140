#include "compiler/passes/packing.h"

namespace ingot::passes {

using ir::Value;

Value as_weights(ir::Builder& b, Value matrices, const Expr& groups, const Expr& k, const Expr& columns) {
  return b.transpose(b.reshape(matrices, {groups, k, columns, 1}), {0, 2, 1, 3});
}

Value pack_weights(ir::Builder& b, Value weights, const Expr& channels, const Expr& n, const GemmFormat& format) {
  const Shape from = b.shape(weights);
  const int64_t c = format.channel_tile;
  const Expr column_tiles = ceildiv(from[1], n);
  const Expr channel_tiles = ceildiv(channels, c);
  // The digits of a column within its tile, in the order in which they are stored.
  const Shape digits = format.tensor_cores ? Shape{floordiv(n, 32), 4, 4, 2} : Shape{n, 1, 1, 1};
  const Shape shape{from[0], column_tiles, from[3], channel_tiles, digits[0], digits[1], digits[2], digits[3], c};
  const std::vector<Expr> at = ir::coordinates(shape);
  const Expr column = format.tensor_cores ? at[4] * 32 + at[6] * 8 + at[5] * 2 + at[7] : at[4];
  const Value tiles = b.view(weights, shape, {at[0], at[1] * n + column, at[3] * c + at[8], at[2]}, 0.0);
  return b.reshape(tiles, {from[0], column_tiles, from[3] * channel_tiles, n, c});
}

Value unpack_weights(ir::Builder& b, Value packed, const Shape& shape, const GemmFormat& format) {
  const Expr n = b.shape(packed)[3];
  const int64_t c = format.channel_tile;
  const std::vector<Expr> at = ir::coordinates(shape);
  Expr column = mod(at[0], n);
  if (format.tensor_cores) {
    column =
        floordiv(column, 32) * 32 + floordiv(mod(column, 8), 2) * 8 + floordiv(mod(column, 32), 8) * 2 + mod(column, 2);
  }
  return b.view(packed, shape, {0, floordiv(at[0], n), floordiv(at[1], c), column, mod(at[1], c)});
}

}  // namespace ingot::passes
