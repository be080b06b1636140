#include "compiler/codegen/provenance.h"

#include <algorithm>
#include <set>

#include "compiler/passes/analysis.h"
#include "compiler/passes/masks.h"
#include "compiler/passes/rewrite.h"
#include "compiler/passes/storage.h"

namespace ingot::codegen {
namespace {

using ir::Value;

// This limit keeps the work for each tensor constant.
constexpr size_t kMostFollowed = 200;

}  // namespace

Provenance::Provenance(const ir::Graph& graph, const Fusion& fusion)
    : graph_(graph), fusion_(fusion), users_(passes::find_users(graph)), anchors_(graph.size(), -1) {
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
  if (anchors_[value] >= 0 && ir::is_contraction(graph_[anchors_[value]])) involve(anchors_[value]);
  for (const Value reader : readers_of(value)) {
    if (reader == passes::kOutside) continue;
    if (ir::is_contraction(graph_[reader]) || graph_[reader].is<ir::Gather>()) involve(reader);
    // A tensor that lies inside another has that one's type.
    if (passes::storage_of(graph_[reader]).in_place) origins = passes::merge_origins(origins, users(reader));
  }
  return origins;
}

std::optional<std::vector<int>> Provenance::users_downstream(Value value) const {
  std::vector<int> origins;
  std::set<Value> reached{value};
  // Users come after their operands, so a value that is inserted into the set is always still ahead of this loop.
  for (const Value large : reached) {
    if (reached.size() > kMostFollowed) return std::nullopt;
    const std::optional<ir::Storage>& storage = graph_[large].storage;
    if (fusion_.stored[large] && storage && size_of(storage->dtype) == 2)
      origins = passes::merge_origins(origins, users(large));
    for (const Value user : users_[large]) {
      if (user == passes::kOutside) continue;
      const bool copies = passes::is_map(graph_[user], ir::MapOp::copy);
      if (copies || std::ranges::count(passes::magnitude_operands(graph_[user]), large) > 0) reached.insert(user);
    }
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
