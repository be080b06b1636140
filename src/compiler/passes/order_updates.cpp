// Fusion may compute a node inside any later kernel that reads it. So whatever could still read a state tensor's old
// value that way, at or after the Update that overwrites it, must be stored before that Update.
#include <algorithm>
#include <map>
#include <set>

#include "compiler/passes/passes.h"
#include "compiler/passes/storage.h"

namespace ingot::passes {
namespace {

using ir::Node;
using ir::Value;
using Users = std::vector<ir::Values>;

// Moves the Updates whose results no kernel reads to the end, where the fewest readers of old values come after them.
ir::Graph unread_updates_last(const ir::Graph& graph) {
  const Users users = find_users(graph);
  std::vector<bool> last(graph.size());
  for (Value value = graph.size() - 1; value >= 0; --value) {
    last[value] = graph[value].is<ir::Update>() &&
                  std::ranges::all_of(users[value], [&](Value user) { return user == kOutside || last[user]; });
  }
  ir::Graph result = ir::empty_like(graph);
  ir::Values renamed(graph.size());
  for (const bool wanted : {false, true}) {
    for (Value value = 0; value < graph.size(); ++value) {
      if (last[value] != wanted) continue;
      renamed[value] = result.size();
      for (Value& operand : result.nodes.emplace_back(graph[value]).operands) operand = renamed[operand];
    }
  }
  ir::copy_ports(graph, renamed, result);
  return result;
}

// The old value, and the nodes before the Update that would read it if a kernel computed them.
std::set<Value> find_lazy_readers(const ir::Graph& graph, const Users& users, Value update) {
  std::set<Value> lazy{graph[update].operands[ir::Update::kData]};
  // Users come after their operands, so a value that is inserted into the set is always still ahead of this loop.
  for (const Value value : lazy) {
    for (const Value user : users[value]) {
      if (user == kOutside || user >= update || is_required(graph[user])) continue;
      if (ir::execution_of(graph[user]) == ir::Execution::inlined) lazy.insert(user);
    }
  }
  return lazy;
}

// Whether each thread of the Update's kernel reads only the old element that it then overwrites, as in `count += 1`.
bool reads_own_element(const ir::Graph& graph, const Node& update, const std::set<Value>& lazy) {
  if (update.operands.size() > ir::Update::kIndices) return false;
  const Value updates = update.operands[ir::Update::kUpdates];
  std::map<Value, std::vector<Expr>> elements{{updates, ir::coordinates(graph[updates].shape)}};
  for (auto next = lazy.rbegin(); next != lazy.rend(); ++next) {
    const Value value = *next;
    const auto element = elements.find(value);
    if (element == elements.end()) continue;
    if (value == update.operands[ir::Update::kData]) return element->second == update.as<ir::Update>()->target;
    const Node& node = graph[value];
    const auto* view = node.as<ir::View>();
    if (view == nullptr && !node.is<ir::Map>() && !node.is<ir::Check>()) return false;
    const std::vector<Expr> at = view != nullptr ? at_coordinates(view->source, element->second) : element->second;
    for (const Value operand : node.operands) {
      if (lazy.contains(operand) && elements.emplace(operand, at).first->second != at) return false;
    }
  }
  return true;
}

// Gives each of these values a copy, which all its readers but the Update then read.
ir::Graph with_snapshots(const ir::Graph& graph, const std::set<Value>& values) {
  ir::Graph result = ir::empty_like(graph);
  ir::Values renamed;
  for (Value value = 0; value < graph.size(); ++value) {
    renamed.push_back(result.size());
    Node node = graph[value];
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const bool in_place = node.is<ir::Update>() && i == ir::Update::kData;
      node.operands[i] = renamed[node.operands[i]] + (values.contains(node.operands[i]) && !in_place ? 1 : 0);
    }
    result.nodes.push_back(node);
    if (!values.contains(value)) continue;
    node.op = ir::Map{ir::MapOp::copy};
    node.operands = {renamed[value]};
    storage_of(node).required = true;
    result.nodes.push_back(std::move(node));
  }
  ir::copy_ports(graph, renamed, result);
  return result;
}

}  // namespace

ir::Graph order_updates(const ir::Graph& unordered) {
  ir::Graph graph = unread_updates_last(unordered);
  const Users users = find_users(graph);
  std::set<Value> snapshots;
  for (Value update = 0; update < graph.size(); ++update) {
    if (!graph[update].is<ir::Update>()) continue;
    const ir::Values& operands = graph[update].operands;
    const Value old = operands[ir::Update::kData];
    const std::set<Value> lazy = find_lazy_readers(graph, users, update);
    const bool is_safe = reads_own_element(graph, graph[update], lazy);
    for (const Value value : lazy) {
      const bool read_by_update = !is_safe && std::count(operands.begin() + 1, operands.end(), value) > 0;
      if (!read_by_update && std::ranges::none_of(users[value], [&](Value user) { return user > update; })) continue;
      // A view may be far larger than its operand, and the kernels that read it rely on its layout.
      const Value source = look_through_views(graph, value).value;
      if (source == old) {
        snapshots.insert(old);
      } else {
        storage_of(graph.nodes[source]).required = true;
      }
    }
  }
  return with_snapshots(graph, snapshots);
}

}  // namespace ingot::passes
