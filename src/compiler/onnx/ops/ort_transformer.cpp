// The parts of a transformer, as onnxruntime's optimiser fuses them and its quantiser rewrites those.
#include <algorithm>

#include "compiler/onnx/operators.h"
#include "compiler/onnx/ops/attention.h"
#include "compiler/onnx/ops/ort_quantized.h"

namespace ingot::onnx {
namespace {

Settings epsilon(Call& c) { return {setting("epsilon", c.real("epsilon", 1e-12F))}; }

void expect_unset(Call& c, std::string_view flag) {
  if (c.flag(flag)) fail("{}=1 is not supported", flag);
}

// The two outputs in the middle are statistics for training, which onnxruntime doesn't write either.
Items skip_norm(Call& c, std::string_view norm, Items parameters) {
  const DType dtype = c.input(0).dtype();
  const size_t bias = 2 + parameters.size();
  Term x = c.input(0).widened();
  if (c.has_input(bias)) x = x + c.input(bias, 1).widened();
  const Term sum = x + c.input(1).widened().broadcast(x.shape());
  parameters.insert(parameters.begin(), sum);
  return {c.apply(norm, parameters, epsilon(c)).cast(dtype), {}, {}, sum.cast(dtype)};
}

Items skip_layer_norm(Call& c) { return skip_norm(c, "LayerNormalization", {c.input(2, 1), c.item_or_none(3)}); }

Items skip_rms_norm(Call& c) { return skip_norm(c, "RMSNormalization", {c.input(2, 1)}); }

// `parameter` gives inputs 2 to 6: the tables of words, positions and segments, and the norm's scale and shift. The
// second output counts the tokens of each row, for Attention's mask.
Items embed(Call& c, const std::function<Term(size_t)>& parameter, const std::optional<Term>& places) {
  const Term words = c.input(0, 2);
  const Term rows = parameter(2).take(0, words);
  const DType dtype = rows.dtype();
  Term sum = rows.widened();
  sum = sum + parameter(3).take(0, places ? *places : words.positions(1)).widened();
  if (c.has_input(1) || c.has_input(4)) sum = sum + parameter(4).take(0, c.input(1, 2)).widened();
  const Term y = c.apply("LayerNormalization", {sum, parameter(5), parameter(6)}, epsilon(c));
  const Term lengths = c.has_input(7) ? equal(c.input(7, 2), 1).cast(DType::i32).sum({1}).squeeze({1})
                                      : words.like(int64_t{0}).cast(DType::i32).broadcast({words.dim(0)});
  return {y.cast(dtype), lengths, sum.cast(dtype)};
}

Items embed_layer_norm(Call& c) {
  c.ignore("mask_index_type");  // It says whether the second output is used.
  return embed(
      c, [&](size_t i) { return c.input(i); }, c.optional_input(8));
}

Items quantized_embed_layer_norm(Call& c) {
  return embed(
      c, [&](size_t i) { return dequantized(c, i, i + 6, i + 11); }, std::nullopt);
}

// Which keys each query sees, ready to broadcast against [B, H, S, T]. A mask of rank 1 has each row's end, and may
// then have each row's start.
Term visible_keys(Call& c, const Term& mask, const Expr& batch, const Expr& keys) {
  if (mask.rank() == 2) return (mask > 0).regroup(1, 0, {1, 1});
  if (mask.rank() == 3) return (mask > 0).unsqueeze(1);
  if (mask.rank() != 1) fail("a mask of rank {} is not supported", mask.rank());
  const Term key = c.add_index({keys}, ir::coordinate(0, keys));
  const auto bound = [&](const Term& part) { return part.cast(DType::i64).reshape({batch, 1, 1, 1}); };
  if (mask.dim(0) != 2 * batch) return key < bound(mask);
  return (key < bound(mask.slice(0, 0, batch))) & (key >= bound(mask.slice(0, batch, batch)));
}

// The tensors are [B, H, S, D], and each of the others is optional.
struct AttentionInputs {
  Terms qkv;
  std::optional<Term> mask;
  std::optional<Term> bias;
  Items past = Items(2);
};

// Returns the result as [B, S, H * D], and then all the keys and the values. A hidden key's score is only lowered, so a
// query that sees no key attends to them all.
Items attend(Call& c, const AttentionInputs& in) {
  const Term& q = in.qkv[0];
  const auto* past = std::get_if<Term>(&in.past[0]);
  const Expr keys = in.qkv[1].dim(2) + (past != nullptr ? past->dim(2) : Expr(0));
  const double lowered = c.real("mask_filter_value", -10000);
  std::optional<Term> bias = in.bias;
  if (in.mask) {
    const Term masked = where(visible_keys(c, *in.mask, q.dim(0), keys), q.like(0.0), lowered);
    bias = bias ? *bias + masked : masked;
  }
  const bool causal = c.flag("unidirectional");
  if (causal && !q.builder().agree(q.dim(2), in.qkv[1].dim(2))) fail("unidirectional=1 needs as many keys as queries");
  Settings settings{setting("is_causal", int64_t{causal})};
  if (const double scale = c.real("scale", 0); scale != 0) settings.push_back(setting("scale", scale));
  Items outputs = c.apply_all("Attention",
                              {q, in.qkv[1], in.qkv[2], bias ? Item(*bias) : Item(), in.past[0], in.past[1]}, settings);
  outputs[0] = merge_heads(std::get<Term>(outputs[0]));
  return outputs;
}

// One matmul has made the queries, the keys and the values. The past and the present hold both of the last two, along
// their first axis.
Items packed_attention(Call& c, const Term& projected, AttentionInputs in, size_t past) {
  expect_unset(c, "do_rotary");
  expect_unset(c, "past_present_share_buffer");
  c.ignore("rotary_embedding_dim");
  const Term all = c.has_input(2) ? projected + c.input(2, 1) : projected;
  const Dims widths = c.integer_list("qkv_hidden_sizes", Dims(3, all.dim(2).value() / 3));
  if (widths.size() != 3 || std::ranges::min(widths) < 1 || Expr(widths[0]) + widths[1] + widths[2] != all.dim(2))
    fail("the weights' {} columns are not those of queries, keys and values", to_string(all.dim(2)));
  for (int64_t start = 0; const int64_t width : widths) {
    in.qkv.push_back(split_heads(all.slice(2, start, width), c.integer("num_heads")));
    start += width;
  }
  if (c.has_input(past)) in.past = {c.input(past, 5).at(0), c.input(past, 5).at(1)};
  const Items outputs = attend(c, in);
  if (!c.wants_output(1)) return {outputs[0]};
  return {outputs[0], concat({std::get<Term>(outputs[1]).unsqueeze(0), std::get<Term>(outputs[2]).unsqueeze(0)}, 0)};
}

Items attention(Call& c) {
  const Term projected = matmul(c.input(0, 3), c.input(1, 2));
  return packed_attention(c, projected, {.mask = c.optional_input(3), .bias = c.optional_input(5)}, 4);
}

Items quantized_attention(Call& c) {
  const Term x = dequantized(c, 0, 3, 6);
  return packed_attention(c, matmul(x, dequantized(c, 1, 4, 7)), {.mask = c.optional_input(5)}, 8);
}

// Keys and values of rank 4 come from an encoder's cache, and have their bias already.
Items multi_head_attention(Call& c) {
  AttentionInputs in{
      .mask = c.optional_input(4), .bias = c.optional_input(5), .past = {c.item_or_none(6), c.item_or_none(7)}};
  Expr start = 0;
  for (size_t i = 0; i < 3; ++i) {
    if (i > 0 && c.input(i).rank() == 4 && c.input(3 - i).rank() == 4) {
      in.qkv.push_back(c.input(i));
      continue;
    }
    const Term x = c.input(i, 3);
    in.qkv.push_back(
        split_heads(c.has_input(3) ? x + c.input(3, 1).slice(0, start, x.dim(2)) : x, c.integer("num_heads")));
    start = start + x.dim(2);
  }
  return attend(c, in);
}

// Positions of rank 1 are the first one alone. Without `num_heads`, the tables span a whole head.
Term rotary_embedding(Call& c) {
  expect_unset(c, "is_packed_batching");
  if (c.real("scale", 1) != 1) fail("a scale other than 1 is not supported");
  const Term x = c.input(0);
  const Expr length = x.dim(x.rank() == 4 ? 2 : 1);
  Term places = c.input(1);
  if (places.rank() < 2) places = places.reshape({}) + c.add_index({1, length}, ir::coordinate(1, length));
  const int64_t width = 2 * c.input(2, 2).dim(1).value();
  int64_t heads = c.integer("num_heads", 0);
  if (heads == 0 && width > 0 && x.rank() == 3) heads = x.dim(2).value() / width;
  const Items inputs{x, c.input(2), c.input(3), places};
  return std::get<Term>(c.forward("RotaryEmbedding", kNewestOpset, inputs, {setting("num_heads", heads)})[0]);
}

}  // namespace

Operators ort_transformer_operators() {
  return {
      {"Attention", attention},
      {"EmbedLayerNormalization", embed_layer_norm},
      {"MultiHeadAttention", multi_head_attention},
      {"QAttention", quantized_attention},
      {"QEmbedLayerNormalization", quantized_embed_layer_norm},
      {"RotaryEmbedding", rotary_embedding},
      {"SkipLayerNormalization", skip_layer_norm},
      {"SkipSimplifiedLayerNormalization", skip_rms_norm},
  };
}

}  // namespace ingot::onnx
