// Layout flows forwards: a Gemm writes channels last, and whatever follows keeps the order of its largest operand.
// Precision flows the same way: only what descends from a product or an embedding is stored narrow, so masks,
// positions and other index-like values stay exact.
#include <algorithm>
#include <set>
#include <utility>

#include "compiler/ir/axes.h"
#include "compiler/ir/external.h"
#include "compiler/passes/masks.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/quantized.h"
#include "compiler/passes/rewrite.h"
#include "compiler/passes/view_chains.h"

namespace ingot::passes {
namespace {

using ir::Node;
using ir::Value;

// A constant of at least this many elements, from which whole rows are gathered, is an embedding.
constexpr int64_t kLeastEmbedding = 1 << 16;
constexpr int64_t kLargestWindow = 16;

// How far the memory behind a tensor moves for one step along each axis; 0 where it repeats.
using Steps = std::vector<int64_t>;

std::vector<int> row_major(int rank) { return ir::axes_between(0, rank); }

std::vector<int> order_of(const Steps& steps) {
  std::vector<int> order = row_major(static_cast<int>(steps.size()));
  std::ranges::stable_sort(order, std::greater(), [&](int axis) { return steps[axis] == 0 ? INT64_MAX : steps[axis]; });
  return order;
}

std::vector<Expr> strides_in(const Shape& shape, const std::vector<int>& order) {
  std::vector<Expr> strides(shape.size());
  Expr stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride = stride * shape[*axis];
  }
  return strides;
}

// The integer operands that a node's kernel takes as bare pointers.
std::span<Value> pointed_at(Node& node) {
  const std::span operands(node.operands);
  if (node.is<ir::Table>() || node.is<ir::Compact>()) return operands;
  if (node.is<ir::Find>()) return operands.first(ir::Find::kWanted);
  return ir::is_sparse_gemm(node) ? operands.subspan(ir::kSources) : std::span<Value>();
}

class Assigner {
 public:
  Assigner(const ir::Graph& old, const Formats& formats)
      : graph_(ir::empty_like(old)), formats_(formats), sizes_(largest_sizes(old)) {
    const std::vector<bool> summands = find_summands(old);
    const std::vector<bool> masked = find_masked(old);
    std::vector<Value> renamed;
    for (Node node : old.nodes) {
      for (Value& operand : node.operands) operand = renamed[operand];
      renamed.push_back(add(std::move(node), summands[renamed.size()], masked[renamed.size()]));
    }
    ir::copy_ports(old, renamed, graph_);
    const std::vector<std::vector<Value>> users = find_users(graph_);
    for (ir::Output& output : graph_.outputs) {
      if (users[output.value].size() == 1 && can_be_port(output.value)) continue;
      require_weights(output.value);
      output.value = copy(output.value, graph_[output.value].dtype, graph_[output.value].origins);
    }
  }

  ir::Graph take() { return std::move(graph_); }

 private:
  struct Facts {
    Steps steps;
    bool approximate = false;
  };

  bool is_constant(Value value) { return constants_.contains(graph_, value); }

  Value append(Node node, DType stored, const std::vector<int>& order, Facts facts) {
    node.storage = {stored, strides_in(node.shape, order)};
    if (is_float(node.dtype) && stored == DType::u8) node.storage->quant = quant_type_of(graph_, node);
    if (facts.steps.empty()) {
      for (const Expr& stride : node.storage->strides) facts.steps.push_back(evaluate(stride, sizes_));
    }
    facts_.push_back(std::move(facts));
    graph_.nodes.push_back(std::move(node));
    return graph_.size() - 1;
  }

  Value copy(Value x, DType stored, const std::vector<int>& origins) {
    const Node& node = graph_[x];
    const Value value =
        append({ir::Map{ir::MapOp::copy}, {x}, node.dtype, node.shape, origins}, stored, row_major(node.rank()), {});
    graph_.nodes[value].storage->required = true;
    return value;
  }

  // It is followed by a Result for each of its outputs and scratch tensors, used or not.
  Value add_external(Node node) {
    const ir::ExternalKernel& kernel = *node.as<ir::External>()->kernel;
    for (size_t i = 0; i < kernel.operands; ++i) {
      node.operands[i] = dense(node, node.operands[i], kernel.tensors[i].stored, kernel.maps(i));
    }
    const Value owner = append(std::move(node), DType::boolean, {}, {});
    for (int index = 0; const auto& [name, type, stored] : kernel.results()) {
      const Value result = append({ir::Result{index++}, {owner}, type.dtype, type.shape, graph_[owner].origins}, stored,
                                  row_major(static_cast<int>(type.shape.size())), {{}, stored != type.dtype});
      graph_.nodes[result].storage->required = true;
    }
    return owner;
  }

  // Whether `x` already lies in memory in row-major order, from the start of a buffer.
  bool is_dense(Value x, DType stored, bool mapped) {
    const Access access = look_through_views(graph_, x);
    const Node& source = graph_[access.value];
    if (is_constant(access.value) || (mapped && source.is<ir::Input>())) return false;
    if (source.storage->dtype != stored || source.storage->quant) return false;
    return storage_offset(graph_, access) == ir::flatten(ir::coordinates(graph_[x].shape), graph_[x].shape);
  }

  // `x`, or a copy of it, for a kernel that takes just a pointer.
  Value dense(const Node& user, Value x, DType stored, bool mapped = false) {
    if (!is_dense(x, stored, mapped)) return copy(x, stored, user.origins);
    const Value source = look_through_views(graph_, x).value;
    if (!graph_[source].is<ir::Input>()) graph_.nodes[source].storage->required = true;
    return x;
  }

  // Whether an external kernel can write it straight into the caller's memory.
  bool can_be_port(Value x) const {
    const auto* result = graph_[x].as<ir::Result>();
    if (result == nullptr || graph_[x].storage->dtype != graph_[x].dtype) return false;
    const ir::ExternalKernel& kernel = *graph_[graph_[x].operands[0]].as<ir::External>()->kernel;
    return !kernel.maps(kernel.operands + result->index);
  }

  Value add(Node node, bool summand, bool masked) {
    if (node.is<ir::External>()) return add_external(std::move(node));
    if (const auto* result = node.as<ir::Result>()) return node.operands[0] + 1 + result->index;
    const bool constant = std::ranges::all_of(node.operands, [&](Value x) { return is_constant(x); });
    if (node.is<ir::Gemm>()) {
      const GemmFormat format = formats_.gemm(graph_, node);
      node.operands[0] = arrange(node, node.operands[0], format.operand, format.channel_multiple);
      node.operands[1] = copy(node.operands[1], format.operand, node.origins);
    } else if (node.is<ir::Attention>() && !constant) {
      for (Value& x : std::span(node.operands).first(3)) x = arrange(node, x, formats_.narrowed(node), 8);
    }

    for (Value& x : pointed_at(node)) x = dense(node, x, graph_[x].dtype);

    // Keys are compared again and again, and must be the same bits each time.
    if (node.is<ir::Merge>()) require_stored(node.operands[0]);
    if (node.is<ir::Scatter>() && graph_[node.operands[1]].shape[1].highest() > 1) require_stored(node.operands[1]);

    const Facts facts{node.is<ir::View>() ? steps_of_view(node) : Steps{}, is_approximate(node)};
    const std::vector<int> order = node.is<ir::View>() ? order_of(facts.steps) : choose_order(node);
    // A row's statistics may be far larger than its elements, and take little room.
    const bool statistic = summand || (node.is<ir::Reduce>() && !reduces_windows(node)) || node.is<ir::Scan>();
    const bool unscaled_sums = node.is<ir::Gemm>() && matmul_quant_type(graph_, node);
    const bool narrow = (facts.approximate && !statistic && !unscaled_sums && !masked) || is_map(node, ir::MapOp::copy);
    DType stored = narrow ? formats_.narrowed(node) : node.dtype;
    if (quant_type_of(graph_, node)) stored = DType::u8;
    const Value value = append(std::move(node), stored, order, {facts.steps, facts.approximate && !statistic});
    if (graph_[value].is<ir::Table>() || graph_[value].is<ir::Compact>()) graph_.nodes[value].storage->required = true;
    if (ends_long_chain(graph_, value)) cut_chain_at(value);

    if (!is_constant(value)) {
      for (const Value operand : graph_[value].operands) {
        require_weights(operand, value);
        if (graph_[value].is<ir::Map>()) match_order(operand, value);
      }
    }
    return value;
  }

  void cut_chain_at(Value view) {
    ir::Storage& storage = *graph_.nodes[view].storage;
    storage.required = true;
    std::ranges::transform(storage.strides, facts_[view].steps.begin(),
                           [&](const Expr& stride) { return evaluate(stride, sizes_); });
  }

  void require_stored(Value x) {
    while (graph_[x].is<ir::View>()) x = graph_[x].operands[0];
    if (!is_constant(x) && !graph_[x].is<ir::Input>()) graph_.nodes[x].storage->required = true;
  }

  // Pooling and depthwise convolution give activations like any other.
  bool reduces_windows(const Node& reduce) const {
    const Shape& from = graph_[reduce.operands[0]].shape;
    const std::vector<int>& axes = reduce.as<ir::Reduce>()->axes;
    return std::ranges::all_of(axes, [&](int axis) { return from[axis].highest() <= kLargestWindow; });
  }

  bool is_embedding(const Node& node) {
    const auto* gather = node.as<ir::Gather>();
    if (gather == nullptr || !is_constant(node.operands[0])) return false;
    const Shape& table = graph_[node.operands[0]].shape;
    return table.size() == 2 && gather->axes == std::vector{0} && product(table).value() >= kLeastEmbedding;
  }

  bool is_approximate(const Node& node) {
    if (!is_float(node.dtype)) return false;
    if (node.is<ir::Gemm>() || node.is<ir::Attention>() || is_embedding(node)) return true;
    return std::ranges::any_of(node.operands, [&](Value x) { return facts_[x].approximate; });
  }

  Steps steps_of(const std::vector<Expr>& source, const Steps& inner, int rank) const {
    Expr position = 0;
    for (size_t axis = 0; axis < source.size(); ++axis) position = position + source[axis] * inner[axis];
    const auto at = [&](int moved) {
      std::vector<Expr> point(rank);
      if (moved >= 0) point[moved] = 1;
      return evaluate(ir::at_coordinates(position, point), sizes_);
    };
    Steps steps;
    for (int axis = 0; axis < rank; ++axis) {
      int64_t step = std::abs(at(axis) - at(-1));
      // An axis that moves only every few steps, as in upsampling, ranks with the axes that it feeds.
      for (size_t i = 0; i < source.size() && step == 0; ++i) step = uses_axis({&source[i], 1}, axis) ? inner[i] : 0;
      steps.push_back(step);
    }
    return steps;
  }

  Steps steps_of_view(const Node& node) const {
    return steps_of(node.as<ir::View>()->source, facts_[node.operands[0]].steps, node.rank());
  }

  std::vector<int> choose_order(const Node& node) {
    std::vector<int> order = row_major(node.rank());
    // Groups and heads go beside their channels, where the reshape that follows merges them.
    if (const auto* gemm = node.as<ir::Gemm>(); gemm != nullptr && !gemm->window.empty()) {
      std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    }
    if (node.is<ir::Attention>()) return {0, 2, 1, 3};
    const bool follows = node.is<ir::Reduce>() || node.is<ir::Concat>() || node.is<ir::Map>();
    if (!follows || is_map(node, ir::MapOp::copy)) return order;

    std::optional<Value> leader;
    const auto weight = [&](Value x) {
      Expr distinct = 1;
      for (int axis = 0; axis < node.rank(); ++axis) {
        if (facts_[x].steps[axis] != 0) distinct = distinct * graph_[x].shape[axis];
      }
      return std::tuple(distinct.highest(), facts_[x].approximate, x);
    };
    for (const Value x : node.operands) {
      if (!is_constant(x) && (!leader || weight(x) > weight(*leader))) leader = x;
    }
    return leader ? order_of(facts_[*leader].steps) : order;
  }

  // Whether a kernel can read rows of `x` where they already lie, in aligned pieces of `multiple` elements.
  bool readable_in_place(Value x, DType dtype, int multiple, bool strided) {
    const Access access = look_through_views(graph_, x);
    const Node& source = graph_[access.value];
    // Tensor maps are fixed when a graph is captured, so they must not point at the caller's memory.
    if (source.is<ir::Input>() || is_constant(access.value) || source.storage->dtype != dtype) return false;
    std::vector<Expr> row_start = ir::coordinates(graph_[x].shape);
    const Expr channel = std::exchange(row_start.back(), 0);
    const Expr position = storage_offset(graph_, access);
    const Expr start = ir::at_coordinates(position, row_start);
    if (position != start + channel || !provably_multiple(start, multiple)) return false;
    if (!strided) return true;
    const std::optional<Strided> layout = as_strided(graph_, x);
    for (int axis = 0; layout && axis < graph_[x].rank(); ++axis) {
      if (graph_[x].shape[axis] != 1 && layout->strides[axis].lowest() <= 0) return false;
    }
    return layout.has_value();
  }

  Value arrange(const Node& user, Value x, DType dtype, int multiple) {
    if (!readable_in_place(x, dtype, multiple, user.is<ir::Gemm>())) return copy(x, dtype, user.origins);
    graph_.nodes[look_through_views(graph_, x).value].storage->required = true;
    return x;
  }

  // If `x` is constant, makes a weight of it, or of what it is a broadcast of.
  void require_weights(Value x, std::optional<Value> user = {}) {
    if (!is_constant(x)) return;
    while (is_expanding_view(graph_, x)) x = graph_[x].operands[0];
    if (is_required(graph_[x]) || uniform_value(graph_, x)) return;
    Node& weights = graph_.nodes[x];
    const bool embedding = user && is_embedding(graph_[*user]) && graph_[*user].operands[0] == x;
    weights.storage = {embedding ? formats_.narrowed(graph_[*user]) : weights.dtype,
                       strides_in(weights.shape, row_major(weights.rank())), true};
    if (user && (graph_[*user].is<ir::Map>() || graph_[*user].is<ir::View>())) unordered_.insert(x);
  }

  // Lays weights out in the order in which their first elementwise user walks them. If a size varies, they reach it
  // through a broadcast that is not constant.
  void match_order(Value operand, Value user) {
    const Access access = look_through_views(graph_, operand);
    const Value weights = access.value;
    if (unordered_.erase(weights) == 0) return;
    Steps steps(access.at.size());
    for (size_t axis = 0; axis < steps.size(); ++axis) {
      for (int along = 0; along < graph_[user].rank(); ++along) {
        if (uses_axis({&access.at[axis], 1}, along)) steps[axis] = facts_[user].steps[along];
      }
    }
    graph_.nodes[weights].storage->strides = strides_in(graph_[weights].shape, order_of(steps));
  }

  ir::Graph graph_;
  const Formats& formats_;
  SymbolValues sizes_;
  Constants constants_;
  std::vector<Facts> facts_;
  std::set<Value> unordered_;  // Weights.
};

}  // namespace

ir::Graph assign_storage(const ir::Graph& graph, const Formats& formats) { return Assigner(graph, formats).take(); }

}  // namespace ingot::passes
