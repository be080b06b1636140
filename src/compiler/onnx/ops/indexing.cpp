// Operators that choose elements by index.
#include "compiler/onnx/operators.h"

namespace ingot::onnx {
namespace {

// Constant indices at even steps are a slice, which needs neither loads of indices nor checks at run time.
std::optional<Term> gather_as_slice(const Term& x, int axis, const Tensor& indices) {
  const Expr extent = x.dim(axis);
  bool is_slice = indices.count() > 0;
  Expr first;
  Expr step;
  for (int64_t i = 0; i < indices.count(); ++i) {
    const int64_t index = indices.integer_at(i);
    if (index < -extent.highest() || index >= extent.highest()) {
      fail("the index {} is out of range for axis {} of {}", index, axis, to_string(x.shape()));
    }
    if (!is_slice) continue;
    const Expr at = index < 0 ? extent + index : index;
    if (i == 0) first = at;
    if (i == 1) step = at - first;
    is_slice = index >= -extent.lowest() && index < extent.lowest() && step.is_constant() && at == first + step * i;
  }
  if (!is_slice) return std::nullopt;
  const Shape axes(indices.dims().begin(), indices.dims().end());
  return x.slice(axis, first, indices.count(), step.value()).regroup(axis, 1, axes);
}

Term gather(Call& c) {
  const Term x = c.input(0);
  const Term indices = c.input(1);
  const int axis = axis_in(c.integer("axis", 0), x.rank());
  if (c.is_constant(1) && !is_float(indices.dtype())) {
    if (const std::optional<Term> slice = gather_as_slice(x, axis, c.constant(1))) return *slice;
  }
  return x.take(axis, indices);
}

Term gather_elements(Call& c) {
  const Term x = c.input(0);
  return x.take_along(axis_in(c.integer("axis", 0), x.rank()), c.input(1));
}

Term gather_nd(Call& c) {
  const Term x = c.input(0);
  const Term indices = c.input(1);
  const int last = indices.rank() - 1;
  const int64_t stated_batch = c.integer("batch_dims", 0);
  const int64_t depth = indices.dim(last).value();
  if (stated_batch < 0 || stated_batch > last || depth < 1 || depth > x.rank() - stated_batch) {
    fail("{} batch axes and {} indexed ones do not fit the data", stated_batch, depth);
  }
  const int batch = static_cast<int>(stated_batch);
  if (x.dims(0, batch) != indices.dims(0, batch)) fail("the data and the indices differ in their batch axes");
  const int end = batch + static_cast<int>(depth);
  const Shape shape = joined({indices.dims(0, last), x.dims_from(end)});
  const std::vector<Expr> at = ir::coordinates(shape);
  const std::vector<Expr> source =
      joined({{at.begin(), at.begin() + batch}, Shape(depth, 0), {at.begin() + last, at.end()}});
  std::vector<ir::Value> columns(depth);
  for (int i = 0; i < depth; ++i) {
    columns[i] = indices.slice(last, i, 1).regroup(last, 1, Shape(x.rank() - end, 1)).value();
  }
  return x.with(x.builder().gather(x.value(), columns, {axes_between(batch, end), source}, shape));
}

Term one_hot(Call& c) {
  const Term values = c.input(2).reshape({2});
  const int axis = axis_in(c.integer("axis", -1), c.input(0).rank() + 1);
  if (product(c.input(1).shape()) != 1) fail("the depth should be one number");
  const Expr depth = is_float(c.input(1).dtype()) ? c.constant(1).integer_at(0) : c.size(1);
  Term indices = c.input(0).cast(DType::i64).unsqueeze(axis);
  // Before opset 11 a negative index is out of range, so its whole row has the off value.
  if (c.opset() >= 11) indices = where(indices < 0, indices + indices.size_like(depth), indices);
  const Term classes =
      c.add_index({depth}, ir::coordinate(0, depth)).regroup(1, 0, Shape(indices.rank() - axis - 1, 1));
  return where(equal(indices, classes), values.slice(0, 1, 1), values.slice(0, 0, 1));
}

Term triangle(Call& c) {
  const Term x = c.input(0);
  const Term diagonal = x.positions(x.rank() - 1) - x.positions(x.rank() - 2);
  const Term k = c.has_input(1) ? c.input(1).reshape({}) : diagonal.like(0.0);
  return where(c.flag("upper", true) ? diagonal >= k : diagonal <= k, x, 0);
}

Term reverse_sequence(Call& c) {
  const Term x = c.input(0);
  const int time_axis = axis_in(c.integer("time_axis", 0), x.rank());
  const Term lengths = c.input(1, 1).aligned_with(x, axis_in(c.integer("batch_axis", 1), x.rank()));
  const Term time = x.positions(time_axis);
  return x.take_along(time_axis, where(time < lengths, lengths - 1 - time, time).broadcast(x.shape()));
}

}  // namespace

Operators indexing_operators() {
  return {
      {"Gather", gather},  {"GatherElements", gather_elements},   {"GatherND", gather_nd},
      {"OneHot", one_hot}, {"ReverseSequence", reverse_sequence}, {"Trilu", triangle},
  };
}

}  // namespace ingot::onnx
