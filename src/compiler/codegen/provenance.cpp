#include "compiler/codegen/provenance.h"

#include "compiler/passes/analysis.h"
#include "compiler/passes/rewrite.h"

namespace ingot::codegen {
namespace {

using ir::Value;

bool is_product(const ir::Node& node) { return node.is<ir::Gemm>() || node.is<ir::Attention>(); }

}  // namespace

Provenance::Provenance(const ir::Graph& graph, const Fusion& fusion)
    : graph_(graph), users_(passes::find_users(graph)), anchors_(graph.size(), -1) {
  for (const Group& group : fusion.groups) {
    for (const Member& member : group.members) anchors_[member.value] = group.anchor();
  }
}

std::vector<int> Provenance::sources(Value value) const {
  while (graph_[value].is<ir::View>() || passes::is_map(graph_[value], ir::MapOp::copy)) {
    value = graph_[value].operands[0];
  }
  return graph_[value].origins;
}

std::vector<int> Provenance::users(Value value) const {
  std::vector<int> origins = graph_[value].origins;
  const auto involve = [&](Value other) { origins = passes::merge_origins(origins, graph_[other].origins); };
  if (anchors_[value] >= 0 && is_product(graph_[anchors_[value]])) involve(anchors_[value]);
  for (const Value reader : readers_of(value)) {
    if (reader != passes::kOutside && (is_product(graph_[reader]) || graph_[reader].is<ir::Gather>())) involve(reader);
  }
  return origins;
}

ir::Values Provenance::readers_of(Value value) const {
  ir::Values readers = users_[value];
  for (size_t i = 0; i < readers.size();) {
    const Value reader = readers[i];
    if (reader == passes::kOutside || !graph_[reader].is<ir::View>()) {
      ++i;
      continue;
    }
    readers.erase(readers.begin() + static_cast<ptrdiff_t>(i));
    readers.insert(readers.end(), users_[reader].begin(), users_[reader].end());
  }
  return readers;
}

}  // namespace ingot::codegen
