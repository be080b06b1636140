#include "compiler/passes/masks.h"

#include <algorithm>
#include <cmath>

#include "compiler/passes/analysis.h"

namespace ingot::passes {
namespace {

using ir::MapOp;
using ir::Node;
using ir::Value;

// BERT's -10,000 is the mildest mask in use. It fits in fp16, but leaves no bits there for the score that it hides.
constexpr double kLeastMask = 1e4;
constexpr int64_t kLargestTableOfMasks = 1024;

bool is_huge(double number) { return std::abs(number) >= kLeastMask; }

bool has_huge_element(const Tensor& tensor) {
  for (int64_t i = 0; i < tensor.count(); ++i) {
    if (is_huge(tensor.double_at(i))) return true;
  }
  return false;
}

class MaskFinder {
 public:
  explicit MaskFinder(const ir::Graph& graph)
      : graph_(graph), mixed_in_(graph.size()), scores_(graph.size()), learned_(graph.size()), masked_(graph.size()) {
    for (Value value = graph.size() - 1; value >= 0; --value) mark_operands(value);
    for (Value value = 0; value < graph.size(); ++value) {
      const Node& node = graph[value];
      if (!is_float(node.dtype)) continue;
      const bool looks_up = node.is<ir::Gather>() && is_constant(node.operands[ir::Gather::kData]);
      learned_[value] = (ir::is_contraction(node) && !is_constant(value)) || looks_up ||
                        std::ranges::any_of(node.operands, [&](Value x) -> bool { return learned_[x]; });
      masked_[value] = is_masked(value);
    }
  }

  std::vector<bool> take() { return std::move(masked_); }

 private:
  bool is_constant(Value value) { return constants_.contains(graph_, value); }

  // Returns the operands through which a mask can reach the node. A clamp's huge bound doesn't count, because only a
  // value that was already huge reaches it. Nor does a large constant table, which is an embedding.
  ir::Values passed_on(const Node& node) {
    ir::Values operands = magnitude_operands(node);
    std::erase_if(operands, [&](Value x) {
      if (!is_map(node, MapOp::min, MapOp::max) && !node.is<ir::Gather>()) return false;
      const Value source = look_through_views(graph_, x).value;
      const auto* table = node.is<ir::Gather>() ? graph_[source].as<ir::Constant>() : nullptr;
      return is_constant(source) && (table == nullptr || table->value.count() > kLargestTableOfMasks);
    });
    return operands;
  }

  void mark_operands(Value value) {
    const Node& node = graph_[value];
    if (mixed_in_[value] || !is_constant(value)) {
      for (const Value operand : passed_on(node)) mixed_in_[operand] = true;
    }
    if (const auto* attention = node.as<ir::Attention>(); attention != nullptr && attention->biased) {
      scores_[node.operands[ir::Attention::kBias]] = true;
    }
    const auto* reduce = node.as<ir::Reduce>();
    const bool picks = ir::category_of(node) == ir::Category::sorting ||
                       (reduce != nullptr && (reduce->op == ir::ReduceOp::max || reduce->op == ir::ReduceOp::min));
    // Multiplying by a single number only scales the scores. Multiplying by a tensor, as a normalisation does, is where
    // they begin.
    const bool scales = is_map(node, MapOp::mul, MapOp::div) && std::ranges::any_of(node.operands, [&](Value x) {
                          return uniform_value(graph_, x).has_value();
                        });
    const bool shifts = node.is<ir::View>() || node.is<ir::Concat>() ||
                        is_map(node, MapOp::add, MapOp::sub, MapOp::select, MapOp::min, MapOp::max, MapOp::neg);
    if (!picks && !(scores_[value] && (scales || shifts))) return;
    for (const Value operand : node.operands) scores_[operand] = true;
  }

  bool is_masked(Value value) {
    const Node& node = graph_[value];
    if (const auto* constant = node.as<ir::Constant>()) {
      return mixed_in_[value] && !constant->in_memory && has_huge_element(constant->value);
    }
    if (const auto* view = node.as<ir::View>(); view != nullptr && view->fill) {
      // Max pooling pads with minus infinity, which never wins.
      const auto* fill = std::get_if<double>(&*view->fill);
      if (fill != nullptr && is_huge(*fill) && std::isfinite(*fill)) return true;
    }
    const bool takes_callers_mask = scores_[value] && is_map(node, MapOp::add, MapOp::sub, MapOp::select);
    return std::ranges::any_of(passed_on(node), [&](Value x) {
      const bool callers =
          is_float(graph_[x].dtype) && !learned_[x] && !is_constant(look_through_views(graph_, x).value);
      return masked_[x] || (takes_callers_mask && callers);
    });
  }

  const ir::Graph& graph_;
  Constants constants_;
  // Whether the value's magnitude can reach an activation. Only such constants are searched for huge numbers, which
  // spares reading the matmuls' many weights.
  std::vector<bool> mixed_in_;
  std::vector<bool> scores_;   // It is on its way into a maximum, a minimum, a sort or an attention's softmax.
  std::vector<bool> learned_;  // It descends from a matmul or an embedding.
  std::vector<bool> masked_;
};

}  // namespace

ir::Values magnitude_operands(const Node& node) {
  if (is_map(node, MapOp::div) || node.is<ir::Gather>()) return {node.operands[0]};
  const ir::Category category = ir::category_of(node);
  const bool passes = category == ir::Category::movement || category == ir::Category::reduction ||
                      is_map(node, MapOp::cast, MapOp::neg, MapOp::abs, MapOp::add, MapOp::sub, MapOp::mul, MapOp::min,
                             MapOp::max, MapOp::select);
  return passes ? node.operands : ir::Values{};
}

std::vector<bool> find_masked(const ir::Graph& graph) { return MaskFinder(graph).take(); }

}  // namespace ingot::passes
