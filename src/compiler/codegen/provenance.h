// Ties a stored tensor to the model's nodes, for messages and for choosing what to keep in a wider precision.
#pragma once

#include <optional>
#include <vector>

#include "compiler/codegen/fusion.h"

namespace ingot::codegen {

// The public functions return lists of origins.
class Provenance {
 public:
  // Both must outlive this.
  Provenance(const ir::Graph& graph, const Fusion& fusion);

  // Returns the nodes that computed the tensor's values, looking through views and copies.
  std::vector<int> sources(ir::Value value) const;
  // Returns the nodes that write the tensor, and the matmuls and lookups that read it. If those are all pinned to a
  // wide precision, the tensor is stored wide too.
  std::vector<int> users(ir::Value value) const;
  // Returns the users of every 16-bit tensor that a large value in this one would reach without passing through a
  // matmul. Returns nothing if it spreads too far to follow, as it does along a residual stream.
  std::optional<std::vector<int>> users_downstream(ir::Value value) const;

 private:
  // Returns the nodes that read the value, looking through views.
  ir::Values readers_of(ir::Value value) const;

  const ir::Graph& graph_;
  const Fusion& fusion_;
  std::vector<ir::Values> users_;
  ir::Values anchors_;  // The anchor of each value's group, or -1 if it is in none.
};

}  // namespace ingot::codegen
