// What the forms of non-maximum suppression share. Boxes are [rows, candidates], and the best of a row comes first.
#pragma once

#include <functional>

#include "compiler/onnx/call.h"

namespace ingot::onnx {

// The boxes along one axis of the image.
struct Span {
  Term low;
  Term high;

  static Span between(const Term& a, const Term& b) { return {minimum(a, b), maximum(a, b)}; }
  Term length() const { return high - low; }
  // The length that each pair has in common, as [rows, candidates, candidates]. It is negative across a gap.
  Term shared() const {
    return minimum(high.unsqueeze(2), high.unsqueeze(1)) - maximum(low.unsqueeze(2), low.unsqueeze(1));
  }
};

// The area that each pair has in common.
Term intersections(const Span& x, const Span& y);
// Divides those by the area of each pair's union.
Term over_union(const Term& intersections, const Term& areas);
// Which of the valid boxes greedy suppression keeps. `conflicts` builds the mask of the pairs that can't both stay.
Term survivors(Call& call, const Term& valid, const std::function<Term()>& conflicts);

}  // namespace ingot::onnx
