// Ties a stored tensor to the model's nodes, for messages and for choosing what to keep in a wider precision.
#pragma once

#include <optional>
#include <vector>

#include "compiler/codegen/fusion.h"

namespace ingot::codegen {

// Its functions give origins.
class Provenance {
 public:
  // Both must outlive this.
  Provenance(const ir::Graph& graph, const Fusion& fusion);

  // Of the values, before any copy.
  std::vector<int> sources(ir::Value value) const;
  // Of what writes it, and of the products and lookups that read it. With those wide, the tensor is wide too.
  std::vector<int> users(ir::Value value) const;
  // The users of every 16-bit tensor in which a large value of this one would show, short of going through a product.
  // Nothing if it spreads too far to follow, as it does along a residual stream.
  std::optional<std::vector<int>> users_downstream(ir::Value value) const;

 private:
  // Through views.
  ir::Values readers_of(ir::Value value) const;

  const ir::Graph& graph_;
  const Fusion& fusion_;
  std::vector<ir::Values> users_;
  ir::Values anchors_;  // Of each value's group; -1 if it is in none.
};

}  // namespace ingot::codegen
