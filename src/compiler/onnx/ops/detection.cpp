// The operators of object detectors.
#include <algorithm>
#include <limits>

#include "compiler/onnx/operators.h"
#include "compiler/onnx/ops/selection.h"
#include "compiler/onnx/ops/window.h"

namespace ingot::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Of boxes [rows, candidates], along one axis of the image.
struct Span {
  Term low;
  Term high;
};

// Whether each pair of boxes overlaps too much: [rows, candidates, candidates].
Term overlaps(const Span& x, const Span& y, const Term& threshold) {
  const auto shared = [](const Span& s) {
    return maximum(minimum(s.high.unsqueeze(2), s.high.unsqueeze(1)) - maximum(s.low.unsqueeze(2), s.low.unsqueeze(1)),
                   0);
  };
  const Term area = (x.high - x.low) * (y.high - y.low);
  const Term both = shared(x) * shared(y);
  return (both > 0) & (both / (area.unsqueeze(2) + area.unsqueeze(1) - both) > threshold);
}

// Greedy non-maximum suppression is the only fixed point of the rule "keep a box unless an earlier kept box overlaps
// it". Applying the rule to all boxes at once reaches it in as many rounds as the longest chain of overlaps has links,
// usually a handful.
Term survivors(Call& c, const Span& x, const Span& y, const Term& valid, const Term& threshold) {
  return c.loop(valid.dim(1), std::nullopt, {valid}, [&](const Expr& /*counter*/, const Terms& kept) {
    const Term pairs = overlaps(x, y, threshold);
    const Term suppresses = pairs & kept[0].unsqueeze(1) & (pairs.positions(2) < pairs.positions(1));
    const Term next = valid & ~suppresses.reduce(ReduceOp::max, {2}).squeeze({2});
    return Iteration{{next}, {}, (~equal(next, kept[0])).reduce(ReduceOp::max, {0, 1})};
  })[0];
}

Term non_max_suppression(Call& c) {
  const Term boxes = c.input(0, 3);
  const Shape shape = c.input(1, 3).shape();
  if (boxes.shape() != Shape{shape[0], shape[2], 4})
    fail("the boxes should be {}", to_string(Shape{shape[0], shape[2], 4}));
  const Shape rows{shape[0] * shape[1], shape[2]};
  Term scores = c.input(1).reshape(rows);
  const auto given = [&](size_t i) { return c.has_input(i) && product(c.input(i).shape()) != 0; };
  const Term most = given(2) ? c.input(2).reshape({}) : c.add_index({}, 0);
  const Term threshold = given(3) ? c.input(3).reshape({}) : boxes.like(0.0);

  Expr candidates = shape[2];
  Term passing = c.add_index({rows[0], 1}, candidates);
  if (given(4)) {
    const Term passes = scores > c.input(4).reshape({});
    scores = where(passes, scores, -kInfinity);
    passing = passes.cast(DType::i64).sum({1});
    candidates = c.measure(maximum(passing.reduce(ReduceOp::max, {0, 1}), 0), 0, candidates.highest(),
                           "the number of boxes above the score threshold");
  }
  const Term order = scores.sort(1, candidates, /*descending=*/true);

  const bool centred = c.flag("center_point_box");
  const auto span_along = [&](int i) -> Span {
    const auto column = [&](int k) {
      return boxes.slice(2, k, 1).reshape({shape[0], 1, shape[2]}).broadcast(shape).reshape(rows).take_along(1, order);
    };
    const Term a = column(i);
    const Term b = column(i + 2);
    return centred ? Span{a - b / 2, a + b / 2} : Span{minimum(a, b), maximum(a, b)};
  };
  const Term kept = survivors(c, span_along(0), span_along(1), order.positions(1) < passing, threshold);
  const Term chosen = kept & (kept.cast(DType::i64).scan(ReduceOp::sum, 1) <= most);

  int64_t per_row = shape[2].highest();
  if (given(2) && c.is_constant(2)) per_row = std::clamp<int64_t>(c.size(2).value(), 0, per_row);
  const Term at = true_positions(c, chosen, "the number of selected boxes", rows[0].highest() * per_row).unsqueeze(1);
  const Term row = at / at.size_like(candidates);
  const Term classes = at.size_like(shape[1]);
  return concat({row / classes, combine(MapOp::rem, row, classes), order.reshape({rows[0] * candidates}).take(0, at)},
                1);
}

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
      {"NonMaxSuppression", non_max_suppression},
      {"RoiAlign", on_floats<roi_align>},
  };
}

}  // namespace ingot::onnx
