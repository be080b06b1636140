// Sparse layers over synthetic sites.
#pragma once

#include <cmath>

#include "compiler/codegen/harness.h"

namespace ingot::test {

// Takes non-negative numbers [rows, Compact::kWidth], keeps those from 20 up, and subtracts 20 from them.
inline ir::Value positive_keys(Model& m, ir::Value numbers, int64_t usual) {
  ir::Builder& b = m.b;
  const ir::Value keys = b.sub(numbers, b.scalar(DType::i64, 20));
  const ir::Value kept = b.cast(b.map(ir::MapOp::less_equal, {b.scalar(DType::i64, 0), keys}), DType::i32);
  const ir::Value counts = b.reshape(b.reduce(ir::ReduceOp::sum, kept, {1}), {b.shape(keys)[0]});
  const ir::Value total = b.reduce(ir::ReduceOp::sum, counts, {0});
  return b.compact(keys, counts, b.count(total, usual, product(b.shape(keys)).highest(), "the keys"));
}

// About half of the sources are missing.
inline ir::Value sparse_conv(Model& m, ir::Value x, const Expr& rows, int64_t taps, int64_t columns) {
  ir::Builder& b = m.b;
  const Shape from = b.shape(x);
  const Expr place = ir::coordinate(0, taps) * 17 + ir::coordinate(1, rows) * 5;
  const ir::Value number = b.index({taps, rows}, place);
  const ir::Value source = b.map(ir::MapOp::rem, {number, b.index({}, 2 * from[0] + 1)});
  const ir::Value exists = b.map(ir::MapOp::less, {source, b.index({}, from[0])});
  const ir::Value sources = b.cast(b.select(exists, source, b.scalar(DType::i64, -1)), DType::i32);
  const int64_t channels = from[1].value();
  const ir::Value weights = m.weights({columns, taps, channels}, 2 / std::sqrt(taps * channels));
  return b.sparse_conv(x, sources, b.cast(weights, b.dtype(x)));
}

// From a size that the host knows to one that it doesn't, and back. It is tuned for far fewer sites than it takes.
inline void add_sparse_layers(Model& m) {
  const Expr n = m.dimension("n", 0, 1, 120);
  const ir::Value keys = positive_keys(m, m.input({n, ir::Compact::kWidth}, DType::i64, 50), 600);
  const Expr sites = m.b.shape(keys)[0];
  m.output(m.b.find(m.b.table(keys, 16), m.input({40}, DType::i64, 40)));
  const ir::Value down = m.relu(sparse_conv(m, m.input({n, 8}), sites, 4, 16));
  const ir::Value block = m.b.add(sparse_conv(m, down, sites, 5, 16), down);
  const ir::Value mixed = m.layer_norm(m.linear(m.b.concat({block, down}, 1), 16), {1});
  m.output(mixed);
  m.output(sparse_conv(m, mixed, n, 3, 8));
}

}  // namespace ingot::test
