// The operators with which object detectors sample their feature maps.
#include <array>
#include <limits>

#include "compiler/onnx/operators.h"
#include "compiler/onnx/ops/window.h"

namespace ingot::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The two cells that a sample lies between, along one axis.
struct Neighbours {
  std::array<Term, 2> cells;  // Always inside the axis.
  std::array<Term, 2> weights;
};

// The four weighted corners of each sample in [N, C, H, W]. `source` gives the coordinates that aren't read from
// tensors, and `images`, if there is one, gives N.
Terms corners(const Term& x, const Shape& shape, std::vector<Expr> source, const std::optional<Term>& images,
              const Neighbours& row, const Neighbours& column) {
  source.resize(4);
  Terms terms;
  for (size_t i = 0; i < 4; ++i) {
    ir::Values indices{row.cells.at(i / 2).value(), column.cells.at(i % 2).value()};
    ir::Gather gather{{2, 3}, source};
    if (images) {
      indices.push_back(images->value());
      gather.axes.push_back(0);
    }
    const Term weight = row.weights.at(i / 2) * column.weights.at(i % 2);
    terms.push_back(weight * x.with(x.builder().gather(x.value(), indices, gather, shape)));
  }
  return terms;
}

// How regions are sampled along one axis. Tensors broadcast against [regions, C, bins y, bins x, samples y, samples x].
struct RegionAxis {
  Expr bins;
  Expr most_samples;
  Term samples;  // In each bin of a region.
  Term counted;  // False for the samples that only other regions take.
  Neighbours neighbours;
};

RegionAxis region_axis(Call& c, const Term& x, const Term& regions, int i) {
  const int64_t bins = c.integer(i == 0 ? "output_height" : "output_width", 1);
  if (bins < 1) fail("the output's height and width must be positive");
  const int64_t ratio = c.integer("sampling_ratio", 0);
  const bool half_pixel = c.opset() >= 16 && c.choice("coordinate_transformation_mode",
                                                      {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const auto edge = [&](int k) {
    return regions.slice(1, k, 1).regroup(1, 1, Shape(5, 1)) * c.real("spatial_scale", 1) - (half_pixel ? 0.5 : 0);
  };
  const Term start = edge(1 - i);
  const Term length = edge(3 - i) - start;
  const Term bin = (half_pixel ? length : maximum(length, 1)) / static_cast<double>(bins);

  const Expr extent = x.dim(2 + i);
  Expr most = ratio;
  Term samples = start.like(ratio);
  if (ratio <= 0) {
    constexpr int64_t kMostOverhang = 1024;  // How many times larger than the image a region may be.
    samples = maximum(bin.map(MapOp::ceil), 0);
    const Term highest = maximum(samples.cast(DType::i64).reduce(ReduceOp::max, {0}), 1);
    most = c.measure(highest, 1, (extent.highest() / bins + 1) * kMostOverhang, "the number of samples across a bin");
  }
  const auto steps = [&](const Expr& count, int axis) {
    return c.add_index({count}, ir::coordinate(0, count)).cast(x.dtype()).regroup(1, 0, Shape(5 - axis, 1));
  };
  const Term sample = steps(most, 4 + i);
  const Term at = start + steps(bins, 2 + i) * bin + (sample + 0.5) * bin / samples;
  const Term counted = sample < samples;
  const Term inside = counted & (at >= -1) & (at <= at.size_like(extent));
  const Term last = at.size_like(extent - 1);
  const Term place = where(inside, at.clamp(0, last), 0);
  const Term low = place.map(MapOp::floor);
  return {bins,
          most,
          samples,
          counted,
          {{low.cast(DType::i32), minimum(low + 1, last).cast(DType::i32)},
           {where(inside, 1 - (place - low), 0), place - low}}};
}

Term roi_align(Call& c, const Term& x) {
  const Term regions = c.input(1, 2).cast(x.dtype());
  const Term images = c.input(2, 1);
  if (x.rank() != 4 || regions.shape() != Shape{images.dim(0), 4}) {
    fail("it needs an input [N,C,H,W], regions [R,4] and batch indices [R]");
  }
  const RegionAxis row = region_axis(c, x, regions, 0);
  const RegionAxis column = region_axis(c, x, regions, 1);
  const Shape shape{regions.dim(0), x.dim(1), row.bins, column.bins, row.most_samples, column.most_samples};
  const Terms t = corners(x, shape, {0, ir::coordinate(1, x.dim(1))}, images.regroup(1, 0, Shape(5, 1)), row.neighbours,
                          column.neighbours);
  const Term count = row.samples * column.samples;
  if (c.choice("mode", {"avg", "max"}) == "avg")
    return ((t[0] + t[1] + t[2] + t[3]).sum({4, 5}) / maximum(count, 1)).squeeze({4, 5});
  const Term peaks = where(row.counted & column.counted, maximum(maximum(t[0], t[1]), maximum(t[2], t[3])), -kInfinity);
  return where(count > 0, peaks.reduce(ReduceOp::max, {4, 5}), 0).squeeze({4, 5});
}

// Cells outside the axis read as zero.
Neighbours zero_padded(const Term& at, const Expr& extent) {
  const Term low = at.map(MapOp::floor);
  const auto inside = [&](const Term& cell) { return (cell >= 0) & (cell < cell.size_like(extent)); };
  const auto index = [&](const Term& cell) { return where(inside(cell), cell, 0).cast(DType::i32); };
  return {{index(low), index(low + 1)}, {where(inside(low), 1 - (at - low), 0), where(inside(low + 1), at - low, 0)}};
}

// Samples the input at each cell of each window, as im2col would, after which the convolution is a matmul.
Term deformable_convolution(Call& c, const Term& x) {
  if (x.rank() != 4) fail("it is supported in 2-D only");
  const Term weights = c.input(1, 4).widened();
  const ir::Window window = explicit_window(c, kernel_sizes(c, weights));
  const int64_t groups = c.integer("group", 1);
  const int64_t offset_groups = c.integer("offset_group", 1);
  if (groups < 1 || offset_groups < 1) fail("group and offset_group must be positive");
  const Shape cells{window[0].size, window[1].size};
  const Shape positions{window_positions(window[0], x.dim(2)), window_positions(window[1], x.dim(3))};
  const Shape shape = joined({{x.dim(0), offset_groups, floordiv(x.dim(1), offset_groups)}, cells, positions});
  const Shape shared = joined({{x.dim(0), offset_groups, 1}, cells, positions});
  const auto per_cell = [&](size_t i, int64_t count) {
    const Shape due = joined({{x.dim(0), product(cells) * offset_groups * count}, positions});
    if (c.input(i).shape() != due) fail("input {} should be {}", i, to_string(due));
    return c.input(i).widened().regroup(1, 1, {product(cells) * offset_groups, count});
  };
  const std::vector<Expr> at = ir::coordinates(shape);
  const auto along = [&](int i) {
    const Expr regular = at[5 + i] * window[i].stride + at[3 + i] * window[i].dilation - window[i].pad_before;
    return zero_padded(c.add_index(shared, regular).cast(x.dtype()) + per_cell(2, 2).slice(2, i, 1).reshape(shared),
                       x.dim(2 + i));
  };
  const Terms t = corners(x, shape, {at[0], at[1] * shape[2] + at[2]}, std::nullopt, along(0), along(1));
  Term samples = t[0] + t[1] + t[2] + t[3];
  if (c.has_input(4)) samples = samples * per_cell(4, 1).reshape(shared);
  const Expr depth = product(weights.dims_from(1));
  const Term y = matmul(weights.reshape({groups, floordiv(weights.dim(0), groups), depth}),
                        samples.reshape({x.dim(0), groups, depth, product(positions)}))
                     .reshape(joined({{x.dim(0), weights.dim(0)}, positions}));
  return c.has_input(3) ? y + c.input(3, 1).widened().aligned_with(y, 1) : y;
}

}  // namespace

Operators detection_operators() {
  return {
      {"DeformConv", on_floats<deformable_convolution>},
      {"RoiAlign", on_floats<roi_align>},
  };
}

}  // namespace ingot::onnx
