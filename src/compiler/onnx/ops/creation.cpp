// Tensors made from attributes and shapes, rather than from another tensor's elements.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/onnx/operators.h"

namespace ingot::onnx {
namespace {

Term constant(Call& c) {
  if (c.has("value_float")) return c.add_constant(ir::scalar_tensor(DType::f32, c.real("value_float")));
  if (c.has("value_int")) return c.add_constant(ir::scalar_tensor(DType::i64, c.integer("value_int")));
  if (c.has("value_floats")) {
    const std::vector<double> values = c.real_list("value_floats");
    return c.add_constant(Tensor::from_doubles(DType::f32, {std::ssize(values)}, values));
  }
  if (c.has("value_ints")) {
    const Dims values = c.integer_list("value_ints");
    return c.add_sizes({values.begin(), values.end()});
  }
  // This throws an error that names a sparse or a string value, which Ingot doesn't read.
  if (!c.has("value")) c.check_all_read();
  return c.add_constant_from("value");
}

Term constant_of_shape(Call& c) {
  const Tensor value = c.has("value") ? c.tensor("value") : Tensor(DType::f32, {});
  return c.add_constant(value).reshape({}).broadcast(c.extents(0));
}

Term shape(Call& c) {
  const Term x = c.input(0);
  const auto bound = [&](int64_t axis) {
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank()));
  };
  const int start = bound(c.integer("start", 0));
  return c.add_sizes(x.dims(start, std::max(start, bound(c.integer("end", x.rank())))));
}

// Returns the length of a Range whose inputs may be expressions of the dimensions.
Expr range_length(Call& c) {
  const Expr distance = c.multiple(1) - c.multiple(0);
  const Expr delta = c.multiple(2);
  if (delta.lowest() <= 0 && delta.highest() >= 0) fail("its step may be 0");
  return max(delta.lowest() > 0 ? ceildiv(distance, delta) : ceildiv(-distance, -delta), 0);
}

int64_t fixed_range_length(Call& c) {
  const auto scalar = [&](size_t i) {
    const std::vector<double> values = c.reals(i);
    if (values.size() != 1) fail("input {} should hold one value, but has {}", i, values.size());
    return values[0];
  };
  const double start = scalar(0);
  const double limit = scalar(1);
  const double delta = scalar(2);
  const double steps = std::max(std::ceil((limit - start) / delta), 0.0);
  if (delta == 0 || !(steps < 0x1p62)) fail("the range from {} to {} by {} never ends", start, limit, delta);
  return static_cast<int64_t>(steps);
}

Term range(Call& c) {
  const DType dtype = c.input(0).dtype();
  const bool stashes_doubles = c.integer("stash_type", 1) == static_cast<int>(DType::f64);
  if (!is_float(dtype)) {
    const Expr count = range_length(c);
    return c.add_index({count}, c.size(0) + ir::coordinate(0, count) * c.size(2)).cast(dtype);
  }
  const bool is_dynamic = c.is_dynamic(0) || c.is_dynamic(1) || c.is_dynamic(2);
  const Expr count = is_dynamic ? range_length(c) : fixed_range_length(c);
  const DType wide = stashes_doubles ? DType::f64 : ir::arithmetic_dtype(dtype);
  const auto scalar = [&](size_t i) { return c.input(i).reshape({}).cast(wide); };
  return (c.add_index({count}, ir::coordinate(0, count)).cast(wide) * scalar(2) + scalar(0)).cast(dtype);
}

Term eye_like(Call& c) {
  const Term x = c.input(0, 2);
  const Term diagonal = x.positions(1) - x.positions(0);
  return equal(diagonal, diagonal.like(c.integer("k", 0)))
      .cast(dtype_of(c.integer("dtype", static_cast<int>(x.dtype()))));
}

// a0 - a1 cos(t) + a2 cos(2t), over one turn.
Term cosine_window(Call& c, double a0, double a1, double a2) {
  const Expr size = c.size(0);
  const Term steps = c.add_index({size}, ir::coordinate(0, size)).cast(DType::f32);
  const Term angle = steps * (2 * std::numbers::pi / steps.size_like(c.flag("periodic", true) ? size : size - 1));
  const Term window = a0 - a1 * angle.map(MapOp::cos) + a2 * (angle * 2).map(MapOp::cos);
  return window.cast(dtype_of(c.integer("output_datatype", 1)));
}

}  // namespace

Operators creation_operators() {
  return {
      {"BlackmanWindow", [](Call& c) { return cosine_window(c, 0.42, 0.5, 0.08); }},
      {"Constant", constant},
      {"ConstantOfShape", constant_of_shape},
      {"EyeLike", eye_like},
      {"HammingWindow", [](Call& c) { return cosine_window(c, 25.0 / 46, 21.0 / 46, 0); }},
      {"HannWindow", [](Call& c) { return cosine_window(c, 0.5, 0.5, 0); }},
      {"Range", range},
      {"Shape", shape},
      {"Size", [](Call& c) { return c.add_sizes({product(c.input(0).shape())}).reshape({}); }},
  };
}

}  // namespace ingot::onnx
