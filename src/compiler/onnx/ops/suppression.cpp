#include "compiler/onnx/ops/suppression.h"

#include <algorithm>
#include <limits>

#include "compiler/onnx/operators.h"
#include "compiler/onnx/ops/selection.h"

namespace ingot::onnx {

Term intersections(const Span& x, const Span& y) { return maximum(x.shared(), 0) * maximum(y.shared(), 0); }

Term over_union(const Term& intersections, const Term& areas) {
  return intersections / (areas.unsqueeze(2) + areas.unsqueeze(1) - intersections);
}

// Greedy non-maximum suppression is the only fixed point of the rule "keep a box unless an earlier kept box overlaps
// it". Applying the rule to all boxes at once reaches it in as many rounds as the longest chain of overlaps has links,
// usually a handful.
Term survivors(Call& call, const Term& valid, const std::function<Term()>& conflicts) {
  return call.loop(valid.dim(1), std::nullopt, {valid}, [&](const Expr& /*counter*/, const Terms& kept) {
    const Term pairs = conflicts();
    const Term suppresses = pairs & kept[0].unsqueeze(1) & (pairs.positions(2) < pairs.positions(1));
    const Term next = valid & ~suppresses.reduce(ReduceOp::max, {2}).squeeze({2});
    return Iteration{{next}, {}, (~equal(next, kept[0])).reduce(ReduceOp::max, {0, 1})};
  })[0];
}

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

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
    return centred ? Span{a - b / 2, a + b / 2} : Span::between(a, b);
  };
  const Span x = span_along(0);
  const Span y = span_along(1);
  const Term kept = survivors(c, order.positions(1) < passing, [&] {
    const Term common = intersections(x, y);
    return (common > 0) & (over_union(common, x.length() * y.length()) > threshold);
  });
  const Term chosen = kept & (kept.cast(DType::i64).scan(ReduceOp::sum, 1) <= most);

  int64_t per_row = shape[2].highest();
  if (given(2) && c.is_constant(2)) per_row = std::clamp<int64_t>(c.size(2).value(), 0, per_row);
  const Term at = true_positions(c, chosen, "the number of selected boxes", rows[0].highest() * per_row).unsqueeze(1);
  const Term row = at / at.size_like(candidates);
  const Term classes = at.size_like(shape[1]);
  return concat({row / classes, combine(MapOp::rem, row, classes), order.reshape({rows[0] * candidates}).take(0, at)},
                1);
}

}  // namespace

Operators suppression_operators() { return {{"NonMaxSuppression", non_max_suppression}}; }

}  // namespace ingot::onnx
