// Operators that draw random numbers.
#include <cmath>
#include <numbers>

#include "compiler/onnx/operators.h"

namespace ingot::onnx {
namespace {

Term draw_bits(Call& c, const Shape& shape) {
  std::optional<float> seed;
  // Dropout's seed is an integer, and the others' are floats.
  if (c.has("seed"))
    seed = static_cast<float>(c.op_type() == "Dropout" ? static_cast<double>(c.integer("seed")) : c.real("seed"));
  return c.random().bits(shape, seed);
}

// The top `count` bits, as a number of this type.
Term top_bits(const Term& bits, int count, DType dtype) {
  return combine(MapOp::shift_right, bits, 64 - count).cast(dtype);
}

// In [0, 1), with as many bits as the type holds, so that none rounds up to 1. It is in the type's arithmetic type.
Term uniform(Call& c, const Shape& shape, DType dtype) {
  const int count = dtype == DType::f64 ? 53 : (dtype == DType::f32 ? 24 : (dtype == DType::f16 ? 11 : 8));
  return top_bits(draw_bits(c, shape), count, ir::arithmetic_dtype(dtype)) * std::ldexp(1.0, -count);
}

// The Box-Muller transform of the word's two halves.
Term normal(Call& c, const Shape& shape, DType dtype) {
  const DType wide = ir::arithmetic_dtype(dtype);
  const Term bits = draw_bits(c, shape);
  const Term radius =
      (-2 * ((top_bits(bits, 32, DType::i64) + 1).cast(wide) * 0x1p-32).map(MapOp::log)).map(MapOp::sqrt);
  const Term angle = (bits & 0xffffff).cast(wide) * (2 * std::numbers::pi * 0x1p-24);
  return radius * angle.map(MapOp::cos);
}

DType result_type(Call& c, DType fallback) { return c.has("dtype") ? dtype_of(c.integer("dtype")) : fallback; }

template <bool kNormal, bool kLike>
Term random(Call& c) {
  const Dims stated = kLike ? Dims() : c.integer_list("shape");
  element_count(stated);  // This refuses a negative size.
  const Shape shape = kLike ? c.input(0).shape() : Shape(stated.begin(), stated.end());
  const DType dtype = result_type(c, kLike ? c.input(0).dtype() : DType::f32);
  if (!is_float(dtype)) fail("it gives floats, not {}", name_of(dtype));
  if (kNormal) return (normal(c, shape, dtype) * c.real("scale", 1) + c.real("mean", 0)).cast(dtype);
  const double low = c.real("low", 0);
  return (uniform(c, shape, dtype) * (c.real("high", 1) - low) + low).cast(dtype);
}

Term bernoulli(Call& c) {
  const Term p = c.input(0);
  if (!is_float(p.dtype())) fail("it takes floats, not {}", name_of(p.dtype()));
  return (uniform(c, p.shape(), p.widened().dtype()) < p.widened()).cast(result_type(c, p.dtype()));
}

// The Gumbel-max trick: the class whose logit is the greatest once noise has been added. The noise is finite, so a
// class with a logit of minus infinity is never drawn.
Term multinomial(Call& c) {
  const Term logits = c.input(0, 2).widened();
  const Dims dims{c.integer("sample_size", 1)};
  const Shape shape{logits.dim(0), element_count(dims), logits.dim(1)};
  if (!is_float(logits.dtype()) || shape[2] == 0) fail("it takes floats, with at least one class");
  const Term open = (top_bits(draw_bits(c, shape), 23, logits.dtype()) + 0.5) * 0x1p-23;
  const Term scores = logits.unsqueeze(1) - (-open.map(MapOp::log)).map(MapOp::log);
  const Term classes = scores.positions(2);
  const Term first = where(scores.is_extreme(ReduceOp::max, {2}), classes, classes.size_like(shape[2]));
  return first.reduce(ReduceOp::min, {2}).squeeze({2}).cast(result_type(c, DType::i32));
}

Items dropout(Call& c) {
  c.ignore("ratio");
  c.ignore("seed");
  const Term x = c.input(0);
  const std::optional<Term> ratio = c.optional_input(1);
  const bool drops =
      c.has_input(2) && c.size(2) != 0 && (!ratio || !c.is_constant(1) || c.reals(1) != std::vector{0.0});
  if (!drops) {
    if (!c.wants_output(1)) return {x};
    return {x, x.like(1.0).cast(c.opset() < 10 ? x.dtype() : DType::boolean).broadcast(x.shape())};
  }
  const Term wide = x.widened();
  const Term share = ratio ? ratio->reshape({}).cast(wide.dtype()) : wide.like(0.5);
  const Term kept = uniform(c, x.shape(), wide.dtype()) >= share;
  return {(wide * kept.cast(wide.dtype()) / (1 - share)).cast(x.dtype()), kept};
}

}  // namespace

Operators random_operators() {
  return {
      {"Bernoulli", bernoulli},
      {"Dropout", dropout},
      {"Multinomial", multinomial},
      {"RandomNormal", random<true, false>},
      {"RandomNormalLike", random<true, true>},
      {"RandomUniform", random<false, false>},
      {"RandomUniformLike", random<false, true>},
  };
}

}  // namespace ingot::onnx
