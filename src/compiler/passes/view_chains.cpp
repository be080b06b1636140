#include "compiler/passes/view_chains.h"

#include <algorithm>

namespace ingot::passes {
namespace {

// The limit on the operations, symbols and numbers in all of an element's coordinates, as they would be written out.
constexpr int kMostParts = 1024;
// A broadcast or a window may be far larger than its source, so it is stored only past this many times the limits.
constexpr int kSlackWhenLarger = 8;

// Whether the expressions have more parts than the budget. It stops counting once the budget is spent.
bool exceeds(std::span<const Expr> exprs, int& budget) {
  return std::ranges::any_of(exprs, [&](const Expr& expr) { return --budget < 0 || exceeds(expr.operands(), budget); });
}

}  // namespace

bool is_too_complex(std::span<const Expr> coordinates) {
  int budget = kMostParts;
  return exceeds(coordinates, budget);
}

bool ends_long_chain(const ir::Graph& graph, ir::Value value) {
  std::vector<const ir::View*> views;
  ir::Value source = value;
  for (; graph[source].is<ir::View>() && !is_required(graph[source]); source = graph[source].operands[0]) {
    views.push_back(graph[source].as<ir::View>());
  }
  if (views.size() < 2) return false;
  const bool is_larger = product(graph[value].shape).highest() > product(graph[source].shape).highest();
  const int slack = is_larger ? kSlackWhenLarger : 1;
  if (std::ssize(views) > kMostChainedViews * slack) return true;
  std::vector<Expr> at = ir::coordinates(graph[value].shape);
  for (const ir::View* view : views) {
    // Only a kernel composes coordinates through padding, and the emitter keeps large ones in variables.
    if (view->fill) break;
    at = at_coordinates(view->source, at);
    if (int budget = kMostParts * slack; exceeds(at, budget)) return true;
  }
  return false;
}

}  // namespace ingot::passes
