// Operators that write elements by index.
#include <algorithm>

#include "compiler/onnx/operators.h"
#include "compiler/onnx/ops/window.h"

namespace ingot::onnx {
namespace {

std::optional<ReduceOp> reduction_of(Call& c, DType dtype) {
  const std::string_view name = c.choice("reduction", {"none", "add", "mul", "min", "max"});
  if (name == "none") return std::nullopt;
  if (name == "add") return dtype == DType::boolean ? ReduceOp::max : ReduceOp::sum;
  if (name == "mul") return dtype == DType::boolean ? ReduceOp::min : ReduceOp::prod;
  return name == "min" ? ReduceOp::min : ReduceOp::max;
}

Term checked_index(const Term& indices, const Shape& shape, int axis) {
  return indices.with(indices.builder().checked_index(indices.value(), shape, axis));
}

// `positions` are row-major ones among the first `axes` axes of `x`.
Term scatter_flat(const Term& x, int axes, const Term& positions, const Term& updates, std::optional<ReduceOp> op) {
  const Expr count = product(positions.shape());
  const Expr width = product(x.dims_from(axes));
  return x.reshape({1, product(x.dims(0, axes)), width})
      .scatter(positions.reshape({1, count}), updates.reshape({1, count, width}), {op})
      .reshape(x.shape());
}

Term scatter_nd(Call& c) {
  const Term x = c.input(0);
  const Term indices = c.input(1);
  const int last = indices.rank() - 1;
  const int64_t stated = indices.dim(last).value();
  if (stated > x.rank()) fail("{} indexed axes do not fit the data", stated);
  const int depth = static_cast<int>(stated);
  const Shape due = joined({indices.dims(0, last), x.dims_from(depth)});
  const Term updates = c.input(2).conform(due);
  if (updates.shape() != due) fail("the updates should be {}", to_string(due));
  Term positions = c.add_index(joined({indices.dims(0, last), {1}}), 0);
  for (int axis = 0; axis < depth; ++axis) {
    positions =
        positions * positions.size_like(x.dim(axis)) + checked_index(indices.slice(last, axis, 1), x.shape(), axis);
  }
  return scatter_flat(x, depth, positions, updates, reduction_of(c, x.dtype()));
}

bool is_broadcast_along(const Term& x, int axis) {
  const auto* view = x.builder().graph()[x.value()].as<ir::View>();
  const std::string name = ir::coordinate(axis, 2).name();
  return view != nullptr && x.dim(axis).lowest() > 0 &&
         std::ranges::none_of(view->source, [&](const Expr& source) { return depends_on(source, name); });
}

// Scatters along `axis`, with indices that cover all of `x` along every other axis. Along an axis where they are only
// broadcast, one index serves a whole slice.
Term scatter_lines(const Term& x, int axis, Term indices, const Term& updates, std::optional<ReduceOp> op) {
  std::vector<int> order;
  std::vector<int> repeated;
  for (int i = 0; i < x.rank(); ++i) {
    if (i != axis) (is_broadcast_along(indices, i) ? repeated : order).push_back(i);
  }
  const int place = static_cast<int>(order.size());
  order.push_back(axis);
  order.insert(order.end(), repeated.begin(), repeated.end());
  const auto arranged = [&](const Term& t) {
    const Term moved = t.transpose(order);
    return moved.reshape({product(moved.dims(0, place)), moved.dim(place), product(moved.dims_from(place + 1))});
  };
  for (const int i : repeated) indices = indices.slice(i, 0, 1);
  const Term lines = arranged(checked_index(indices, x.shape(), axis)).squeeze({2});
  return arranged(x)
      .scatter(lines, arranged(updates), {op})
      .reshape(x.transpose(order).shape())
      .transpose(ir::inverse_order(order));
}

Term scatter_elements(Call& c) {
  const Term x = c.input(0);
  const Term indices = c.input(1, x.rank());
  const Term updates = c.input(2).conform(indices.shape());
  const int axis = axis_in(c.integer("axis", 0), x.rank());
  const std::optional<ReduceOp> op = reduction_of(c, x.dtype());
  if (updates.shape() != indices.shape()) fail("the updates should have the shape of the indices");
  Shape covering = x.shape();
  covering[axis] = indices.dim(axis);
  if (indices.shape() == covering) return scatter_lines(x, axis, indices, updates, op);

  Term positions = c.add_index({}, 0);
  for (int i = 0; i < x.rank(); ++i) {
    if (i != axis && !provably_le(indices.dim(i), x.dim(i)))
      fail("the indices do not fit inside the data along axis {}", i);
    const Term at = i == axis ? checked_index(indices, x.shape(), axis) : indices.positions(i);
    positions = positions * positions.size_like(x.dim(i)) + at;
  }
  return scatter_flat(x, x.rank(), positions, updates, op);
}

Term tensor_scatter(Call& c) {
  const Term cache = c.input(0);
  const Term update = c.input(1, cache.rank());
  const int axis = axis_in(c.integer("axis", -2), cache.rank());
  Shape due = cache.shape();
  due[axis] = update.dim(axis);
  if (axis == 0 || update.shape() != due)
    fail("the update should differ from the cache only along its axis, which can't be 0");
  const Term steps = update.positions(axis);
  const Term length = steps.size_like(update.dim(axis));
  const Term capacity = steps.size_like(cache.dim(axis));
  const Term start = c.has_input(2) ? c.input(2, 1).aligned_with(cache, 0) : steps.like(0.0);
  constexpr std::string_view kMisfit = "the update does not fit in the cache at its write index";
  Term places = steps;
  const bool is_linear = c.choice("mode", {"linear", "circular"}) == "linear";
  if (is_linear) {
    places = steps + start.checked((start >= 0) & (start <= capacity - length), kMisfit);
  } else {
    places = combine(MapOp::rem, steps + combine(MapOp::rem, start, capacity) + capacity, capacity)
                 .checked(length <= capacity, kMisfit);
  }
  const auto in_lines = [&](const Term& t) {
    return t.reshape({product(t.dims(0, axis)), t.dim(axis), product(t.dims_from(axis + 1))});
  };
  Shape lines = update.dims(0, axis + 1);
  lines.resize(update.rank(), 1);
  return in_lines(cache)
      .scatter(in_lines(places.broadcast(lines)).squeeze({2}), in_lines(update), {.sorted = is_linear})
      .reshape(cache.shape());
}

Term max_unpool(Call& c) {
  const Term x = c.input(0);
  const Term indices = c.input(1);
  const ir::Window window = explicit_window(c, c.integer_list("kernel_shape"));
  if (x.rank() != std::ssize(window) + 2 || indices.shape() != x.shape()) {
    fail("a {}-D kernel needs an input and indices of one shape, of rank {}", window.size(), window.size() + 2);
  }
  Shape indexed = x.dims(0, 2);
  for (int i = 0; i < std::ssize(window); ++i) {
    const ir::WindowAxis& axis = window[i];
    indexed.push_back((x.dim(i + 2) - 1) * axis.stride + axis.size - axis.pad_before - axis.pad_after);
  }
  const Shape shape = c.has_input(2) ? c.extents(2) : indexed;
  if (shape.size() != indexed.size()) fail("output_shape should have {} entries", indexed.size());
  // ONNX's indices refer to the smallest shape that pools to the input, and PyTorch's to the stated shape.
  if (c.producer() == "pytorch") indexed = shape;
  Term y = scatter_flat(x.like(0.0).broadcast(indexed), x.rank(), checked_index(indices, {product(indexed)}, 0), x, {});
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!provably_le(indexed[axis], shape[axis])) fail("output_shape should be at least {}", to_string(indexed));
    y = y.pad(axis, 0, shape[axis] - indexed[axis], 0.0);
  }
  return y;
}

// Col2Im as a gather: for each cell of the window, a pixel reads the one window that puts that cell on it, and then
// sums over the cells.
Term columns_to_image(Call& c) {
  const Term columns = c.input(0, 3);
  const Shape image = c.extents(1);
  const Dims sizes = c.integers(2);
  if (image.size() != sizes.size()) fail("image_shape and block_shape differ in length");
  const ir::Window window = explicit_window(c, sizes);
  const Shape block(sizes.begin(), sizes.end());
  const Shape leading{columns.dim(0), floordiv(columns.dim(1), product(block))};
  const Shape domain = joined({leading, image, block});
  const std::vector<Expr> at = ir::coordinates(domain);
  const size_t count = image.size();
  std::vector<Expr> source = joined({{at[0], at[1]}, {at.end() - std::ssize(image), at.end()}});
  Shape positions;
  for (size_t i = 0; i < count; ++i) {
    const ir::WindowAxis& axis = window[i];
    positions.push_back(window_positions(axis, image[i]));
    const Expr start = at[2 + i] + axis.pad_before - at[2 + count + i] * axis.dilation;
    // A start that falls between two strides is pushed out of range, so that it reads the fill value.
    const Expr far = Expr(image[i].highest()) + axis.pad_before;
    source.push_back(floordiv(start, axis.stride) - mod(start, axis.stride) * far);
  }
  if (product(positions) != columns.dim(2)) fail("the image has room for {} blocks", to_string(product(positions)));
  const Term cells = columns.widened().reshape(joined({leading, block, positions})).view(domain, source, 0.0);
  const std::vector<int> axes = axes_between(cells.rank() - static_cast<int>(count), cells.rank());
  return cells.sum(axes).squeeze(axes).cast(columns.dtype());
}

}  // namespace

Operators scatter_operators() {
  return {
      {"Col2Im", columns_to_image},          {"MaxUnpool", max_unpool}, {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements}, {"ScatterND", scatter_nd}, {"TensorScatter", tensor_scatter},
  };
}

}  // namespace ingot::onnx
