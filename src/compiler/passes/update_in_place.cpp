// An exporter spells `cache[:batch, :, positions] = keys` without side effects: it slices the cache, scatters into the
// slice, and scatters the slice back into the cache, with transpositions around each step. This follows such a nest
// from the state's next value down to its old one, and keeps only the writes that change something.
#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "base/error.h"
#include "compiler/passes/analysis.h"
#include "compiler/passes/formulas.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"

namespace ingot::passes {
namespace {

using ir::MapOp;
using ir::Node;
using ir::Value;
using Coordinates = std::vector<Expr>;

// This bounds the recursion. A longer chain of writes to one tensor is computed as any other value.
constexpr int kMostDepth = 4096;
// Up to this many updates, comparing each index with all the others is quicker than sorting them.
constexpr int64_t kMostCompared = 1 << 14;

// A node whose elements are some of the state's, at one moment.
struct Version {
  Coordinates where;                  // The place in the state of each of its elements.
  Value previous = 0;                 // The version that it builds on.
  std::optional<Coordinates> target;  // Where the Scatter writes its updates. Without one, it changes nothing more.
  bool indexed = false;               // The target uses the Scatter's indices.
};

class Matcher {
 public:
  explicit Matcher(const ir::Graph& graph) : graph_(graph) {}

  // Returns the last version, if `next` is the state with some of its elements replaced.
  std::optional<Value> match(Value state, Value next) {
    const Coordinates whole = ir::coordinates(graph_[state].shape);
    versions_[state] = {whole, state};
    return match(next, whole, state, 0);
  }

  const std::map<Value, Version>& versions() const { return versions_; }

 private:
  // `x` is to become the state's elements at `where`, which are now those of the version `base`.
  std::optional<Value> match(Value x, const Coordinates& where, Value base, int depth) {
    const Access access = look_through_views(graph_, x);
    if (access.value == base) {
      return at_coordinates(versions_.at(base).where, access.at) == where ? std::optional(base) : std::nullopt;
    }
    const Node& node = graph_[x];
    if (depth == kMostDepth || versions_.contains(x)) return std::nullopt;
    if (node.is<ir::View>()) {
      const std::optional<Coordinates> back =
          invert_view(graph_, node, ir::coordinates(graph_[node.operands[0]].shape));
      return back ? match(node.operands[0], at_coordinates(where, *back), base, depth + 1) : std::nullopt;
    }
    if (!node.is<ir::Scatter>()) return std::nullopt;
    // Nothing below can fail, so a failed match leaves no version behind.
    const std::optional<Value> before = match(node.operands[ir::Scatter::kData], where, base, depth + 1);
    if (!before) return std::nullopt;
    const Value updates = node.operands[ir::Scatter::kUpdates];
    Coordinates at = ir::coordinates(graph_[updates].shape);
    const std::optional<Expr> line = node.as<ir::Scatter>()->op ? std::nullopt : slice_of(node, at);
    at[1] = line.value_or(Expr::index(std::string(ir::Update::kIndex), node.shape[1]));
    const Coordinates target = at_coordinates(where, at);
    const std::optional<Value> inner = line ? match(updates, target, *before, depth + 1) : std::nullopt;
    versions_[x] = inner ? Version{where, *inner} : Version{where, *before, target, !line};
    return x;
  }

  // The Scatter's index, if that steps evenly along its axis and stays inside it.
  std::optional<Expr> slice_of(const Node& scatter, const Coordinates& at) const {
    std::optional<Expr> index = formula_of(graph_, {scatter.operands[ir::Scatter::kIndices], {at[0], at[1]}});
    if (!index || !provably_le(0, *index) || !provably_le(*index + 1, scatter.shape[1])) return std::nullopt;
    if (at[1].is_constant()) return index;
    const std::optional<Expr> step = coefficient_of(*index, at[1].name());
    return step && step->is_constant() && *step != 0 ? index : std::nullopt;
  }

  const ir::Graph& graph_;
  std::map<Value, Version> versions_;
};

// For each of a Scatter's indices [B, U], the position of the last update that has the same index. It means nothing for
// a negative index.
Value find_last_writers(ir::Builder& b, Value indices, const Expr& extent) {
  const Shape shape = b.shape(indices);
  const Value none = b.scalar(DType::i64, int64_t{-1});
  const Value own = b.index(shape, ir::coordinate(1, shape[1]));
  if (shape[1].highest() <= 1) return own;
  if (shape[1].highest() <= kMostCompared) {
    const Shape pairs{shape[0], shape[1], shape[1]};
    const Coordinates at = ir::coordinates(pairs);
    const Value same =
        b.map(MapOp::equal, {b.view(indices, pairs, {at[0], at[1]}), b.view(indices, pairs, {at[0], at[2]})});
    return b.reshape(b.reduce(ir::ReduceOp::max, b.select(same, b.index(pairs, at[2]), none), {2}), shape);
  }
  const Value owners =
      b.scatter(b.broadcast(none, {shape[0], extent, 1}), indices, b.reshape(own, {shape[0], shape[1], 1}), {});
  return b.gather(owners, {b.map(MapOp::max, {indices, none})}, {{1}, {ir::coordinate(0, shape[0]), 0, 0}}, shape);
}

// The updates and the indices of an Update that does what the Scatter does. Of the updates to one place, only the last
// is written. If the Scatter combines them, that one first takes in the old element and all the others, in their order.
ir::Values distinct_writes(ir::Builder& b, const Node& scatter) {
  const Expr& extent = scatter.shape[1];
  const Value none = b.scalar(DType::i64, int64_t{-1});
  const Value stated = b.cast(scatter.operands[ir::Scatter::kIndices], DType::i64);
  const Value indices = b.select(b.map(MapOp::less, {stated, b.index({}, extent)}), stated, none);
  const Value last = find_last_writers(b, indices, extent);
  Value updates = scatter.operands[ir::Scatter::kUpdates];
  const Shape shape = b.shape(updates);
  if (const std::optional<ir::ReduceOp> op = scatter.as<ir::Scatter>()->op; op && extent != 0) {
    const Coordinates at = ir::coordinates(shape);
    const Value reachable = b.reshape(b.map(MapOp::max, {indices, none}), {shape[0], shape[1], 1});
    const Value old = b.gather(scatter.operands[ir::Scatter::kData], {reachable}, {{1}, {at[0], 0, at[2]}}, shape);
    updates = b.scatter(old, b.select(b.map(MapOp::less, {none, indices}), last, none), updates, {op});
  }
  const Value own = b.index(b.shape(indices), ir::coordinate(1, shape[1]));
  return {updates, shape[1].highest() <= 1 ? indices : b.select(b.map(MapOp::equal, {last, own}), indices, none)};
}

Value add_update(ir::Builder& b, ir::Values operands, Coordinates target) {
  const Value data = operands[ir::Update::kData];
  return b.add_node(ir::Update{std::move(target)}, std::move(operands), b.dtype(data), b.shape(data));
}

Value state_input(const ir::Graph& graph, const ir::Output& output) {
  const auto found = std::ranges::find_if(graph.inputs, [&](Value input) {
    return ir::is_state_input(graph[input]) && graph[input].as<ir::Input>()->name == output.name;
  });
  INGOT_CHECK(found != graph.inputs.end());
  return *found;
}

// The checks of a Scatter's indices speak of a transposed shape, so this adds what they mean to a user. One check may
// serve the caches of many layers, and then names the first.
void name_state_in_checks(ir::Graph& graph, Value scatter, const std::string& state) {
  constexpr std::string_view kCause = ", so a write goes past the end of the state";
  const std::vector<int>& origins = graph[scatter].origins;
  std::set<Value, std::greater<>> own{graph[scatter].operands[ir::Scatter::kIndices]};
  // Operands come before their users, so a value that is inserted into the set is always still ahead of this loop.
  for (const Value value : own) {
    Node& node = graph.nodes[value];
    if (std::ranges::find_first_of(node.origins, origins) == node.origins.end()) continue;
    own.insert(node.operands.begin(), node.operands.end());
    auto* check = std::get_if<ir::Check>(&node.op);
    if (check == nullptr || check->has_number() || check->message.find(kCause) != std::string::npos) continue;
    check->message += strformat("{} '{}'; reset the state, or build the model with a larger one", kCause, state);
  }
}

}  // namespace

ir::Graph update_in_place(const ir::Graph& graph) {
  // Each next value first becomes an Update of the whole tensor. Where it is the last version, that changes nothing.
  ir::Graph written = graph;
  ir::Builder builder(written);
  Matcher matcher(graph);
  std::map<Value, Value> last_versions;
  for (ir::Output& output : written.outputs) {
    if (!output.state) continue;
    const Value state = state_input(graph, output);
    const std::optional<Value> last = matcher.match(state, output.value);
    builder.set_origins(graph[output.value].origins);
    output.value = add_update(builder, {state, output.value}, ir::coordinates(graph[state].shape));
    if (!last) continue;
    last_versions[output.value] = *last;
    for (Value version = *last; version != state; version = matcher.versions().at(version).previous) {
      name_state_in_checks(written, version, output.name);
    }
  }

  std::map<Value, Value> states;  // For each version, the whole tensor in the new graph.
  return rewrite(written, [&](ir::Builder& b, const Node& node, Value old) -> std::optional<Value> {
    if (const auto last = last_versions.find(old); last != last_versions.end()) {
      return states.at(last->second);
    }
    const auto found = matcher.versions().find(old);
    if (found == matcher.versions().end()) return std::nullopt;
    if (node.is<ir::Input>()) return states[old] = b.add_node(node.op, {}, node.dtype, node.shape);
    const Version& version = found->second;
    Value state = states.at(version.previous);
    if (version.target) {
      ir::Values operands =
          version.indexed ? distinct_writes(b, node) : ir::Values{node.operands[ir::Scatter::kUpdates]};
      operands.insert(operands.begin(), state);
      state = add_update(b, std::move(operands), *version.target);
    }
    return b.view(states[old] = state, node.shape, version.where);
  });
}

}  // namespace ingot::passes
