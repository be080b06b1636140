#pragma once

#include <vector>

#include "compiler/onnx/proto.h"
#include "compiler/onnx/term.h"

namespace ingot::onnx {

// A sequence exists only at compile time. Elements whose number a run decides are the rows of one tensor.
struct Sequence {
  struct Part {
    Term term;
    // If this is set, each position of the first axis is an element. Otherwise the whole tensor is one.
    bool is_rows = false;

    Term as_rows() const { return is_rows ? term : term.unsqueeze(0); }
  };

  static Sequence of(const Terms& elements);

  bool has_fixed_length() const;
  // The next three throw if there are `earlier` elements.
  const std::vector<Part>& all_parts() const;
  Expr length() const;
  // Also throws unless there are elements, all of one shape.
  Term as_rows() const;

  std::vector<Part> parts;
  // In the body of a loop that is not unrolled, the parts follow elements that the body can't see. This is the output
  // of the body that carries those on.
  const ValueInfoProto* earlier = nullptr;
};

}  // namespace ingot::onnx
