#include "compiler/passes/formulas.h"

namespace ingot::passes {
namespace {

using ir::MapOp;
using Formula = std::optional<Expr>;

// These keep the work constant, and the arithmetic far from an overflow.
constexpr int kMostVisits = 256;
constexpr int64_t kLargest = int64_t{1} << 31;

Formula bounded(const Expr& expr) {
  return expr.lowest() > -kLargest && expr.highest() < kLargest ? Formula(expr) : std::nullopt;
}

// A constant whose elements are evenly spaced.
Formula progression(const Tensor& tensor, const Expr& position) {
  if (tensor.count() == 0) return std::nullopt;
  const int64_t first = tensor.integer_at(0);
  const int64_t second = tensor.integer_at(tensor.count() > 1 ? 1 : 0);
  if (!bounded(first) || !bounded(second) || tensor.count() >= kLargest) return std::nullopt;
  for (int64_t i = 2; i < tensor.count(); ++i) {
    if (tensor.integer_at(i) != first + i * (second - first)) return std::nullopt;
  }
  return bounded(first + position * (second - first));
}

// Booleans are 0 or 1, and have a formula only if it is a constant.
Formula at_most(const Expr& a, const Expr& b) {
  if (provably_le(a, b)) return 1;
  return provably_le(b + 1, a) ? Formula(0) : std::nullopt;
}

class Finder {
 public:
  explicit Finder(const ir::Graph& graph) : graph_(graph) {}

  Formula find(const Access& element) {
    const Access access = look_through_views(graph_, element);
    const ir::Node& node = graph_[access.value];
    if (++visits_ > kMostVisits ||
        (node.dtype != DType::i64 && node.dtype != DType::i32 && node.dtype != DType::boolean))
      return std::nullopt;
    if (const auto* index = node.as<ir::Index>()) return bounded(ir::at_coordinates(index->value, access.at));
    if (const auto* constant = node.as<ir::Constant>())
      return progression(constant->value, ir::flatten(access.at, node.shape));
    const auto operand = [&](size_t position) { return find({node.operands[position], access.at}); };
    if (node.is<ir::Check>())
      return operand(ir::Check::kCondition) == Formula(1) ? operand(ir::Check::kValue) : std::nullopt;
    const auto* map = node.as<ir::Map>();
    const Formula a = map != nullptr ? operand(0) : std::nullopt;
    if (!a) return std::nullopt;
    if (map->op == MapOp::cast) return node.dtype == DType::boolean ? std::nullopt : a;
    if (map->op == MapOp::select) return a->is_constant() ? operand(*a != 0 ? 1 : 2) : std::nullopt;
    const Formula b = node.operands.size() == 2 ? operand(1) : std::nullopt;
    if (!b) return std::nullopt;
    switch (map->op) {
      case MapOp::add: return bounded(*a + *b);
      case MapOp::sub: return bounded(*a - *b);
      case MapOp::mul: return bounded(*a * *b);
      case MapOp::less: return at_most(*a + 1, *b);
      case MapOp::less_equal: return at_most(*a, *b);
      case MapOp::bit_and: return node.dtype == DType::boolean ? Formula(*a * *b) : std::nullopt;
      default: return std::nullopt;
    }
  }

 private:
  const ir::Graph& graph_;
  int visits_ = 0;
};

}  // namespace

std::optional<Expr> formula_of(const ir::Graph& graph, const Access& element) { return Finder(graph).find(element); }

}  // namespace ingot::passes
