// Recognises nearest-neighbour upsampling, which a kernel can do as it stores: it writes each element a few times.
#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/graph.h"

namespace ingot::codegen {

struct Upsampling {
  struct Axis {
    int source_axis = -1;  // It is negative for an axis of size 1.
    int64_t factor = 1;
  };

  ir::Value source = 0;
  std::vector<Axis> axes;  // One for each of the result's.

  // The coordinates of all the copies of the source's element `at`.
  std::vector<std::vector<Expr>> copies_of(const std::vector<Expr>& at) const;
};

// Takes a value that has its storage. Returns nothing unless it is a stored copy of such views, with few enough copies
// of each element and none along its innermost axis, so that stores stay vectors.
std::optional<Upsampling> as_upsampling(const ir::Graph& graph, ir::Value copy);

}  // namespace ingot::codegen
