// Attention and rotary position embedding.
#include "compiler/onnx/ops/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/onnx/operators.h"

namespace ingot::onnx {

Term split_heads(const Term& x, int64_t heads) {
  if (heads < 1 || !provably_multiple(x.dim(2), heads)) {
    fail("a width of {} does not divide into {} heads", to_string(x.dim(2)), heads);
  }
  return x.regroup(2, 1, {heads, floordiv(x.dim(2), heads)}).transpose({0, 2, 1, 3});
}

Term merge_heads(const Term& x) { return x.transpose({0, 2, 1, 3}).regroup(2, 2, {x.dim(1) * x.dim(3)}); }

namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

// Input `i` as [B, H, S, D]. One of rank 4 has that layout already.
Term input_heads(Call& c, size_t i, std::string_view attribute) {
  if (c.input(i).rank() == 4) {
    c.ignore(attribute);
    return c.input(i);
  }
  const Term x = c.input(i, 3);
  return split_heads(x, c.integer(attribute));
}

// Back to the rank of input 0.
Term like_input(Call& c, const Term& y) { return c.input(0).rank() == 4 ? y : merge_heads(y); }

// What is added to the scores, not yet broadcast. With `causal_offset`, query s sees the keys up to s + offset.
std::optional<Term> bias_of(Call& c, const Term& q, const Expr& keys, const std::optional<Expr>& causal_offset) {
  std::optional<Term> bias;
  const auto hide_unless = [&](const Term& visible) { bias = where(visible, bias ? *bias : q.like(0.0), kHidden); };
  if (const std::optional<Term> mask = c.optional_input(3)) {
    Term given = mask->dtype() == DType::boolean ? where(*mask, q.like(0.0), kHidden) : mask->cast(q.dtype());
    const int last = given.rank() - 1;
    if (last >= 0 && given.dim(last) != 1 && provably_le(given.dim(last), keys)) {
      given = given.pad(last, 0, keys - given.dim(last), kHidden);
    }
    bias = given;
  }
  if (c.has_input(6)) {
    hide_unless(c.add_index({keys}, ir::coordinate(0, keys)) < c.input(6, 1).aligned_with(q, 0));
  }
  if (causal_offset) {
    const Expr lead = ir::coordinate(1, keys) - ir::coordinate(0, q.dim(2)) - *causal_offset;
    hide_unless(c.add_index({q.dim(2), keys}, lead) <= 0);
  }
  return bias;
}

Term repeat_heads(const Term& x, const Expr& heads) {
  const Shape shared{x.dim(0), x.dim(1), floordiv(heads, x.dim(1)), x.dim(2), x.dim(3)};
  return x.unsqueeze(2).broadcast(shared).regroup(1, 2, {heads});
}

Items attention(Call& c) {
  const Term q = input_heads(c, 0, "q_num_heads");
  const auto with_past = [&](size_t i, size_t past) {
    const Term fresh = input_heads(c, i, "kv_num_heads");
    return c.has_input(past) ? c.append_in_place(concat({c.input(past), fresh}, 2)) : fresh;
  };
  const Term k = with_past(1, 4);
  const Term v = with_past(2, 5);
  const Expr past = c.has_input(4) ? c.input(4).dim(2) : 0;
  const double scale = c.has("scale") ? c.real("scale") : 1 / std::sqrt(q.dim(3).value());
  const double cap = c.real("softcap", 0);
  const int64_t stage = c.integer("qk_matmul_output_mode", 0);
  const bool causal = c.flag("is_causal");
  const DType precision = dtype_of(c.integer("softmax_precision", 1)) == DType::f64 ? DType::f64 : q.dtype();

  // The fused operation (FlashAttention) can't output its scores, and its causal mask has no offset.
  const bool fused = !c.wants_output(3) && precision == q.dtype() && v.dtype() == q.dtype();
  const bool fused_causal = fused && causal && past == 0;
  const std::optional<Term> bias =
      bias_of(c, q, k.dim(2), causal && !fused_causal ? std::optional(past) : std::nullopt);
  if (fused) {
    const std::optional<ir::Value> addend = bias ? std::optional(bias->value()) : std::nullopt;
    const ir::Attention op{.scale = scale, .causal = fused_causal, .cap = std::max(cap, 0.0)};
    const Term y = q.with(q.builder().attention(q.value(), k.value(), v.value(), addend, op));
    return {like_input(c, y), k, v};
  }

  const DType wide = ir::arithmetic_dtype(precision);
  const Term scores = matmul(q.cast(wide), repeat_heads(k.cast(wide), q.dim(1)).transpose({0, 1, 3, 2})) * scale;
  const Term capped = cap > 0 ? (scores / cap).map(MapOp::tanh) * cap : scores;
  const Term biased = bias ? capped + bias->cast(wide).broadcast(scores.shape()) : capped;
  // As in the fused operation, a query that sees no key gives zeros.
  const Term weights = where(equal(biased.reduce(ReduceOp::max, {3}), kHidden), 0, biased.softmax({3}));
  const Term y = matmul(weights, repeat_heads(v.cast(wide), q.dim(1))).cast(q.dtype());
  if (stage < 0 || stage > 3) fail("qk_matmul_output_mode must be 0 to 3, but is {}", stage);
  return {like_input(c, y), k, v, std::vector{scores, capped, biased, weights}[stage].cast(q.dtype())};
}

Term rotary_embedding(Call& c) {
  const Term x = input_heads(c, 0, "num_heads").widened();
  const int64_t stated = c.integer("rotary_embedding_dim", 0);
  const Expr width = stated == 0 ? x.dim(3) : stated;
  const Expr half = floordiv(width, 2);
  const auto table = [&](size_t i) {
    const Term rows = c.has_input(3) ? c.input(i, 2).take(0, c.input(3, 2)) : c.input(i, 3);
    return rows.widened().unsqueeze(1).broadcast(joined({x.dims(0, 3), {half}}));
  };
  const Term cos = table(1);
  const Term sin = table(2);
  const bool interleaved = c.flag("interleaved");
  const Term real = x.slice(3, 0, half, interleaved ? 2 : 1);
  const Term imaginary = interleaved ? x.slice(3, 1, half, 2) : x.slice(3, half, half);
  const int pair_axis = interleaved ? 4 : 3;
  const std::vector<Term> pair{(real * cos - imaginary * sin).unsqueeze(pair_axis),
                               (real * sin + imaginary * cos).unsqueeze(pair_axis)};
  const Term turned = concat(pair, pair_axis).regroup(3, 2, {width});
  return like_input(c, concat({turned, x.slice(3, width, x.dim(3) - width)}, 3)).cast(c.input(0).dtype());
}

}  // namespace

Operators attention_operators() { return {{"Attention", attention}, {"RotaryEmbedding", rotary_embedding}}; }

}  // namespace ingot::onnx
