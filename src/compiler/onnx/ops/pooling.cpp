// Pooling: a view of windows, then a reduction.
#include <algorithm>

#include "compiler/onnx/operators.h"
#include "compiler/onnx/ops/window.h"

namespace ingot::onnx {
namespace {

struct Pool {
  ir::Window declared;
  ir::Window window;       // With the overhang that ceil_mode adds.
  std::vector<int> cells;  // The axes of the windows' view that run over one window.
};

Pool pool_of(Call& c, const Term& x) {
  Pool pool{.declared = padded_window(c, x, c.integer_list("kernel_shape"))};
  pool.window = pool.declared;
  pool.cells = axes_between(x.rank(), 2 * x.rank() - 2);
  // Automatic padding gives the same size in either mode.
  if (c.flag("ceil_mode") && auto_pad_of(c) == "NOTSET") {
    // Pad enough to round the number of windows up, but not so much that a window starts beyond the input.
    for (ir::WindowAxis& axis : pool.window) axis.pad_after = std::min(axis.pad_after + axis.stride, span_of(axis)) - 1;
  }
  return pool;
}

Term windows_of(Call& c, const Term& x, const ir::Window& window, ir::Scalar fill) {
  return with_varying_padding(c, x, window, fill).windows(window, fill);
}

Term sum_windows(Call& c, const Term& x, const ir::Window& window) {
  const Term windows = windows_of(c, x, window, 0.0);
  const std::vector<int> cells = axes_between(x.rank(), windows.rank());
  return windows.sum(cells).squeeze(cells);
}

// Where each maximum lies in the flattened input. With `column_major` the spatial axes are flattened in reverse.
Term peak_positions(Call& c, const Term& x, const Term& windows, const Pool& pool, bool column_major) {
  const ir::Scalar nowhere = identity_of(ReduceOp::min, DType::i64);
  const Term all = c.add_index(x.shape(), ir::flatten(ir::coordinates(x.shape()), x.shape()));
  const Term peaks =
      where(windows.is_extreme(ReduceOp::max, pool.cells), windows_of(c, all, pool.window, nowhere), all.like(nowhere));
  Term first = peaks.reduce(ReduceOp::min, pool.cells).squeeze(pool.cells);
  if (!column_major) return first;
  Term position = first / all.size_like(product(x.dims_from(2)));
  for (int axis = x.rank() - 1; axis >= 2; --axis) {
    const Term extent = all.size_like(x.dim(axis));
    position = position * extent + combine(MapOp::rem, first, extent);
    first = first / extent;
  }
  return position;
}

Items max_pool(Call& c) {
  const Term x = c.input(0);
  const Pool pool = pool_of(c, x);
  const bool column_major = c.flag("storage_order");
  const Term windows = windows_of(c, x, pool.window, identity_of(ReduceOp::max, x.dtype()));
  const Term y = windows.reduce(ReduceOp::max, pool.cells).squeeze(pool.cells);
  if (!c.wants_output(1)) return {y};
  return {y, peak_positions(c, x, windows, pool, column_major)};
}

Term average_pool(Call& c, const Term& x) {
  const Pool pool = pool_of(c, x);
  // The divisor is the same pooling applied to ones at the cells that count. The overhang from ceil_mode never counts.
  Shape counted = x.dims_from(2);
  ir::Window uncounted = pool.window;
  const bool padding_counts = c.flag("count_include_pad");
  bool is_uniform = padding_counts || with_varying_padding(c, x, pool.window, 0.0).shape() == x.shape();
  double cells = 1;
  for (size_t i = 0; i < counted.size(); ++i) {
    ir::WindowAxis& axis = uncounted[i];
    if (padding_counts) {
      counted[i] = counted[i] + axis.pad_before + pool.declared[i].pad_after;
      axis.pad_before = 0;
      axis.pad_after -= pool.declared[i].pad_after;
    }
    is_uniform &= axis.pad_before == 0 && axis.pad_after <= 0;
    cells *= static_cast<double>(axis.size);
  }
  const Term total = sum_windows(c, x, pool.window);
  return is_uniform ? total * (1 / cells) : total * (1 / sum_windows(c, x.like(1.0).broadcast(counted), uncounted));
}

double exponent_of(Call& c) {
  const int64_t p = c.integer("p", 2);
  if (p < 1) fail("p must be positive, but is {}", p);
  return static_cast<double>(p);
}

Term lp_pool(Call& c, const Term& x) {
  const double p = exponent_of(c);
  return power(sum_windows(c, power(x.map(MapOp::abs), p), pool_of(c, x).window), 1 / p);
}

Term global_average_pool(Call& /*c*/, const Term& x) { return x.mean(axes_between(2, x.rank())); }

Term global_lp_pool(Call& c, const Term& x) {
  const double p = exponent_of(c);
  return power(power(x.map(MapOp::abs), p).sum(axes_between(2, x.rank())), 1 / p);
}

Term global_max_pool(Call& c) {
  const Term x = c.input(0);
  return x.reduce(ReduceOp::max, axes_between(2, x.rank()));
}

}  // namespace

Operators pooling_operators() {
  return {
      {"AveragePool", on_floats<average_pool>},
      {"GlobalAveragePool", on_floats<global_average_pool>},
      {"GlobalLpPool", on_floats<global_lp_pool>},
      {"GlobalMaxPool", global_max_pool},
      {"LpPool", on_floats<lp_pool>},
      {"MaxPool", max_pool},
  };
}

}  // namespace ingot::onnx
