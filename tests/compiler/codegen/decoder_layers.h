// The parts of a language model's decoder, spelled as an exporter leaves them.
#pragma once

#include <limits>

#include "compiler/codegen/harness.h"

namespace ingot::test {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

inline ir::Value rms_norm(Model& m, ir::Value x) {
  const int64_t width = m.b.shape(x).back().value();
  const ir::Value squares = m.b.reduce(ir::ReduceOp::sum, m.b.mul(x, x), {m.b.rank(x) - 1});
  const ir::Value mean =
      m.b.add(m.b.div(squares, m.b.scalar_like(x, static_cast<double>(width))), m.b.scalar_like(x, 1e-5));
  return m.b.mul(m.b.div(x, m.b.map(ir::MapOp::sqrt, {mean})), m.weights({width}));
}

// A norm, a gated feed-forward layer and its residual.
inline ir::Value gated_layer(Model& m, ir::Value x, int64_t width) {
  const ir::Value normal = rms_norm(m, x);
  const ir::Value gate = m.linear(normal, width);
  const ir::Value active = m.b.mul(gate, m.b.map(ir::MapOp::sigmoid, {gate}));
  return m.b.add(x, m.linear(m.b.mul(active, m.linear(normal, width)), m.b.shape(x).back().value()));
}

// The bias [B, 1, S, T] that shows query s the `window` keys up to position starts[b] + s. `starts` is int64 [B].
inline ir::Value window_mask(Model& m, ir::Value starts, const Expr& queries, const Expr& keys, int64_t window,
                             double hidden = kMinusInfinity) {
  const ir::Value ahead = m.b.index({queries, keys}, ir::coordinate(1, keys) - ir::coordinate(0, queries));
  const ir::Value back = m.b.sub(m.b.reshape(starts, {m.b.shape(starts)[0], 1, 1, 1}), ahead);
  const ir::Value seen =
      m.b.map(ir::MapOp::bit_and, {m.b.map(ir::MapOp::less_equal, {m.b.scalar(DType::i64, 0), back}),
                                   m.b.map(ir::MapOp::less, {back, m.b.scalar(DType::i64, window)})});
  return m.b.select(seen, m.b.scalar(DType::f32, 0.0), m.b.scalar(DType::f32, hidden));
}

// Repeats each head of [B, G, T, D], as transformers does for grouped-query attention.
inline ir::Value repeat_heads(Model& m, ir::Value x, int64_t times) {
  const Shape s = m.b.shape(x);
  const ir::Value spread = m.b.broadcast(m.b.reshape(x, {s[0], s[1], 1, s[2], s[3]}), {s[0], s[1], times, s[2], s[3]});
  return m.b.reshape(spread, {s[0], s[1] * times, s[2], s[3]});
}

}  // namespace ingot::test
