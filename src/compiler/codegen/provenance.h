// Ties a stored tensor to the model's nodes, for messages and for choosing what to keep in a wider precision.
#pragma once

#include <vector>

#include "compiler/codegen/fusion.h"

namespace ingot::codegen {

// Both functions give origins.
class Provenance {
 public:
  // The graph must outlive this.
  Provenance(const ir::Graph& graph, const Fusion& fusion);

  // Of the values, before any copy.
  std::vector<int> sources(ir::Value value) const;
  // Of what writes it, and of the products and lookups that read it. With those wide, the tensor is wide too.
  std::vector<int> users(ir::Value value) const;

 private:
  // Through views.
  ir::Values readers_of(ir::Value value) const;

  const ir::Graph& graph_;
  std::vector<ir::Values> users_;
  ir::Values anchors_;  // Of each value's group; -1 if it is in none.
};

}  // namespace ingot::codegen
