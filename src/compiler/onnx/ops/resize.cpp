// Resizing, one axis at a time, from tables of source cells and weights. The graph computes those in double, so they
// become constants wherever the sizes are fixed.
#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "compiler/onnx/operators.h"

namespace ingot::onnx {
namespace {

constexpr int64_t kMaxTableSize = 1 << 26;
constexpr double kLargestResult = 0x1p62;  // A size up to this still converts to an int64.

struct Method {
  std::string_view mode = "nearest";
  std::string_view coordinates = "asymmetric";
  std::string_view rounding;  // Empty before opset 11, which rounds down when enlarging and up when shrinking.
  double cubic_a = 0;
  bool antialias = false;
  bool exclude_outside = false;
  double extrapolation = 0;
};

struct ResizedAxis {
  int axis = 0;
  Expr size;
  // The scale is factor * stretched / original. Dividing last keeps source coordinates exact where they are whole
  // numbers or halves.
  double factor = 1;
  Expr stretched = 1;
  Expr original = 1;
  double crop_start = 0;
  double crop_end = 1;

  bool has_fixed_scale() const { return stretched.is_constant() && original.is_constant(); }
  double scale() const {
    return factor * static_cast<double>(stretched.value()) / static_cast<double>(original.value());
  }
  // A scalar of the dtype of `like`.
  Term scale(const Term& like) const { return like.size_like(stretched) * factor / like.size_like(original); }
};

// For each cell of the result: [size, 1].
Term source_coordinates(Call& c, const Method& method, const ResizedAxis& to, const Expr& cells) {
  const Term i = c.add_index({to.size, 1}, ir::coordinate(0, to.size)).cast(DType::f64);
  const Term size = i.size_like(to.size);
  const Term extent = i.size_like(cells);
  const auto unscaled = [&](const Term& at) {
    return at * i.size_like(to.original) / (i.size_like(to.stretched) * to.factor);
  };
  const std::string_view mode = method.coordinates;
  if (mode == "asymmetric") return unscaled(i);
  if (mode == "align_corners") return where(size > 1, i * (extent - 1) / (size - 1), 0);
  if (mode == "tf_crop_and_resize") {
    return (extent - 1) * (to.crop_start + (to.crop_end - to.crop_start) * where(size > 1, i / (size - 1), 0.5));
  }
  const Term centre = unscaled(i + 0.5);
  if (mode == "tf_half_pixel_for_nn") return centre;
  if (mode == "pytorch_half_pixel") return where(size > 1, centre - 0.5, 0);
  if (mode == "half_pixel_symmetric") return centre - 0.5 + (extent - size / to.scale(i)) / 2;
  return centre - 0.5;
}

Term nearest_cell(const Method& method, const ResizedAxis& to, const Term& at) {
  if (method.rounding == "round_prefer_floor") return (at - 0.5).map(MapOp::ceil);
  if (method.rounding == "round_prefer_ceil") return (at + 0.5).map(MapOp::floor);
  return at.map(method.rounding == "ceil" || (method.rounding.empty() && to.scale() < 1) ? MapOp::ceil : MapOp::floor);
}

Term filter_weight(const Method& method, const Term& distance) {
  const Term d = distance.map(MapOp::abs);
  const double a = method.cubic_a;
  if (method.mode == "linear") return maximum(1 - d, 0);
  return where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0));
}

// The tables are [size, taps]. Nearest neighbours have no weights.
struct Filter {
  Term cells;
  std::optional<Term> weights = {};
  // False for a tap that only fills its row of the table. A weight of zero would turn an infinity there into NaN.
  std::optional<Term> used = {};
};

Filter filter_for(Call& c, const Method& method, const ResizedAxis& to, const Expr& extent) {
  Term at = source_coordinates(c, method, to, extent);
  const Term last = at.size_like(extent - 1);
  const auto inside = [&](const Term& cell) { return cell.clamp(0, last).cast(DType::i32); };
  if (method.mode == "nearest") return {inside(nearest_cell(method, to, at))};

  // Clamping changes no finite result. It makes a point before the first cell read the same two cells as in PyTorch,
  // which matters for infinities.
  if (method.mode == "linear" && !method.antialias && !method.exclude_outside) at = maximum(at, 0);

  const int support = method.mode == "cubic" ? 2 : 1;
  const double least_scale = to.factor * static_cast<double>(std::max<int64_t>(to.stretched.lowest(), 1)) /
                             static_cast<double>(to.original.highest());
  const double radius = std::ceil(support / (method.antialias ? std::min(least_scale, 1.0) : 1));
  if (2 * radius * static_cast<double>(to.size.highest()) > kMaxTableSize) {
    fail("axis {} would need a table of more than {} weights", to.axis, kMaxTableSize);
  }
  const int64_t taps = 2 * static_cast<int64_t>(radius);
  const Term cells =
      at.map(MapOp::floor) + c.add_index({taps}, ir::coordinate(0, taps) + 1 - taps / 2).cast(DType::f64);
  const Term distance = method.antialias ? (cells - at) * minimum(to.scale(at), 1) : cells - at;
  Term weights = filter_weight(method, distance);
  std::optional<Term> used;
  if (method.antialias) used = (distance > -support) & (distance <= support);
  if (method.exclude_outside) {
    const Term is_inside = (cells >= 0) & (cells <= last);
    weights = where(is_inside, weights, 0);
    used = used ? *used & is_inside : is_inside;
  }
  if (method.exclude_outside || method.antialias) {
    const Term total = weights.sum({1});
    weights = where(equal(total, 0), 0, weights / total);
  }
  return {inside(cells), weights, used};
}

Term apply_filter(const Term& x, int axis, const Filter& filter) {
  constexpr int64_t kMaxUnrolled = 4;
  if (!filter.weights) return x.take(axis, filter.cells.squeeze({1}));
  // `part` takes some taps from a table.
  const auto weighted = [&](const auto& part) {
    const Term values = x.take(axis, part(filter.cells));
    const Term products = values * part(filter.weights->cast(x.dtype())).aligned_with(values, axis);
    return filter.used ? where(part(*filter.used).aligned_with(values, axis), products, 0) : products;
  };
  const int64_t taps = filter.cells.dim(1).value();
  if (taps > kMaxUnrolled) return weighted(std::identity()).sum({axis + 1}).squeeze({axis + 1});
  // The taps are added one by one, because without a reduction all the axes can fuse into one kernel.
  const auto tap = [&](int64_t i) {
    return weighted([i](const Term& table) { return table.slice(1, i, 1).squeeze({1}); });
  };
  Term total = tap(0);
  for (int64_t i = 1; i < taps; ++i) total = total + tap(i);
  return total;
}

// Whether each cell is simply repeated a whole number of times, which needs no table.
bool repeats_cells(const Method& method, const ResizedAxis& to) {
  if (method.mode != "nearest" || !to.has_fixed_scale() || to.scale() != std::floor(to.scale())) return false;
  if (to.scale() > kLargestResult) return false;
  if (method.rounding.starts_with("round")) return method.coordinates.ends_with("half_pixel");
  return method.rounding != "ceil" && method.coordinates == "asymmetric";
}

Term resize_axis(Call& c, const Term& x, const Method& method, const ResizedAxis& to) {
  const Expr extent = x.dim(to.axis);
  if (to.size == extent && to.has_fixed_scale() && to.scale() == 1 && to.crop_start == 0 && to.crop_end == 1) return x;
  if (to.size == 0) return x.slice(to.axis, 0, 0);
  if (repeats_cells(method, to) && to.size == extent * static_cast<int64_t>(to.scale())) {
    const Term column = x.unsqueeze(to.axis + 1);
    Shape copies = column.shape();
    copies[to.axis + 1] = static_cast<int64_t>(to.scale());
    return column.broadcast(copies).regroup(to.axis, 2, {to.size});
  }
  return apply_filter(x, to.axis, filter_for(c, method, to, extent));
}

// Applied last, so that filters along other axes do not blend the value in.
Term extrapolate(Call& c, const Term& y, const Method& method, const ResizedAxis& to, const Expr& extent) {
  if (method.coordinates != "tf_crop_and_resize" || (to.crop_start == 0 && to.crop_end == 1)) return y;
  const Term at = source_coordinates(c, method, to, extent).squeeze({1});
  const Term mask = (at >= 0) & (at <= at.size_like(extent - 1));
  return where(mask.aligned_with(y, to.axis), y, method.extrapolation);
}

Term resize_all(Call& c, const Term& x, const Method& method, const std::vector<ResizedAxis>& axes) {
  const bool rounds = method.mode != "nearest" && !is_float(x.dtype());
  Term y = method.mode == "nearest" ? x : x.widened();
  if (rounds) y = y.cast(size_of(x.dtype()) < 4 ? DType::f32 : DType::f64);
  for (const ResizedAxis& to : axes) y = resize_axis(c, y, method, to);
  for (const ResizedAxis& to : axes) y = extrapolate(c, y, method, to, x.dim(to.axis));
  return (rounds ? y.map(MapOp::round) : y).cast(x.dtype());
}

// The scaled size is rounded to float32, as in ONNX's shape inference, so that 10 * 0.7 is 7. For a dynamic size, this
// looks for a fraction that gives the same result over the whole range.
Expr scaled_size(const Expr& extent, double scale) {
  constexpr int64_t kLargestDenominator = 1024;
  constexpr int64_t kLargestSize = 1 << 25;  // Well past the last size that float32 holds exactly.
  if (scale == std::floor(scale)) return extent * static_cast<int64_t>(scale);
  const auto scaled = [&](int64_t size) {
    return static_cast<int64_t>(static_cast<float>(size) * static_cast<float>(scale));
  };
  if (static_cast<double>(extent.highest()) * scale > kLargestResult) fail("scaling {} overflows", to_string(extent));
  if (extent.is_constant()) return scaled(extent.value());
  for (int64_t below = 1; below <= kLargestDenominator && extent.highest() <= kLargestSize; ++below) {
    const int64_t above = std::llround(scale * static_cast<double>(below));
    if (std::gcd(above, below) != 1) continue;
    int64_t size = std::max<int64_t>(extent.lowest(), 0);
    while (size <= extent.highest() && size * above / below == scaled(size)) ++size;
    if (size > extent.highest()) return floordiv(extent * above, below);
  }
  fail("scaling the dynamic size {} by {:.7g} rounds irregularly; give sizes instead", to_string(extent), scale);
}

std::vector<ResizedAxis> by_scales(const Term& x, const std::vector<int>& axes, const std::vector<double>& scales) {
  if (scales.size() != axes.size()) fail("it has {} scales for {} axes", scales.size(), axes.size());
  std::vector<ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) {
    const double scale = scales[i];
    if (!(scale > 0 && scale < kMaxTableSize))
      fail("a scale must lie between 0 and {}, but is {}", kMaxTableSize, scale);
    resized.push_back({.axis = axes[i], .size = scaled_size(x.dim(axes[i]), scale), .factor = scale});
  }
  return resized;
}

std::vector<ResizedAxis> by_sizes(const Term& x, const std::vector<int>& axes, const Shape& sizes,
                                  std::string_view policy) {
  if (sizes.size() != axes.size()) fail("it has {} sizes for {} axes", sizes.size(), axes.size());
  std::vector<ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr extent = x.dim(axes[i]);
    if (sizes[i].highest() < 0) fail("the sizes {} must not be negative", to_string(sizes));
    ResizedAxis& to = resized.emplace_back(ResizedAxis{.axis = axes[i], .size = sizes[i]});
    if (sizes[i] == extent) continue;
    if (extent == 0) fail("axis {} is empty, so it cannot grow", axes[i]);
    const Expr factor = floordiv(sizes[i], extent);
    const bool is_whole = factor.is_constant() && factor * extent == sizes[i];
    to.stretched = is_whole ? factor : sizes[i];
    to.original = is_whole ? 1 : extent;
  }
  if (policy == "stretch" || resized.empty()) return resized;
  const auto [least, most] = std::ranges::minmax(resized, {}, [](const ResizedAxis& to) { return to.scale(); });
  const ResizedAxis common = policy == "not_larger" ? least : most;
  for (ResizedAxis& to : resized) {
    to.stretched = common.stretched;
    to.original = common.original;
    to.size = std::llround(common.scale() * static_cast<double>(x.dim(to.axis).value()));
  }
  return resized;
}

// With align_corners and a scaled size that is not whole, ONNX's reference code divides by that size, while its
// specification and PyTorch divide by the rounded one.
void refuse_ambiguous_corners(const Call& c, const Term& x, const std::vector<ResizedAxis>& axes) {
  if (c.producer() == "pytorch") return;
  for (const ResizedAxis& to : axes) {
    if (to.scale() == std::floor(to.scale())) continue;
    const double exact = to.scale() * static_cast<double>(x.dim(to.axis).value());
    if (to.size != 1 && std::abs(exact - static_cast<double>(to.size.value())) > 1e-6 * exact) {
      fail(
          "axis {} scales to {:.6g} cells, for which runtimes disagree on what align_corners means; give sizes instead",
          to.axis, exact);
    }
  }
}

Term upsample(Call& c) {
  const Term x = c.input(0);
  const std::vector<double> scales = c.opset() < 9 ? c.real_list("scales") : c.reals(1);
  const Method method{.mode = c.choice("mode", {"nearest", "linear"})};
  return resize_all(c, x, method, by_scales(x, axes_between(0, x.rank()), scales));
}

Term resize(Call& c) {
  if (c.opset() < 11) return upsample(c);
  const Term x = c.input(0);
  const Method method{
      .mode = c.choice("mode", {"nearest", "linear", "cubic"}),
      .coordinates = c.choice("coordinate_transformation_mode",
                              {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                               "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
      .rounding = c.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      .cubic_a = c.real("cubic_coeff_a", -0.75),
      .antialias = c.flag("antialias"),
      .exclude_outside = c.flag("exclude_outside"),
      .extrapolation = c.real("extrapolation_value", 0),
  };
  const std::vector<int> axes = c.has("axes") ? axes_in(c.integer_list("axes"), x.rank()) : axes_between(0, x.rank());
  const std::string_view policy = c.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  // Opset 11 leaves an input out by making it empty.
  const auto given = [&](size_t i) { return c.has_input(i) && product(c.input(i).shape()) != 0; };
  if (given(2) == given(3)) fail("it needs either scales or sizes");
  std::vector<ResizedAxis> resized =
      given(2) ? by_scales(x, axes, c.reals(2)) : by_sizes(x, axes, c.extents(3), policy);
  if (given(2) && method.coordinates == "align_corners") refuse_ambiguous_corners(c, x, resized);
  if (given(1) && method.coordinates == "tf_crop_and_resize") {
    const std::vector<double> roi = c.reals(1);
    if (roi.size() != 2 * axes.size()) fail("roi should have {} entries, but has {}", 2 * axes.size(), roi.size());
    if (!std::ranges::all_of(roi, [](double bound) { return std::isfinite(bound); })) fail("roi is not finite");
    for (size_t i = 0; i < axes.size(); ++i) {
      resized[i].crop_start = roi[i];
      resized[i].crop_end = roi[axes.size() + i];
    }
  }
  return resize_all(c, x, method, resized);
}

}  // namespace

Operators resize_operators() { return {{"Resize", resize}, {"Upsample", upsample}}; }

}  // namespace ingot::onnx
