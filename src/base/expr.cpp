// Expressions as data: bounds, order, traversal and printing. The algebra is in expr_simplify.cpp.
#include "base/expr.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/expr_node.h"

namespace ingot {
namespace {

using Kind = Expr::Kind;
using Node = ExprInternals::Node;

// Bounds saturate at these, which then stand for "unbounded".
constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

// These limits bound the stack and the time that walking an expression takes. Without them, each node of a model could
// double the time.
constexpr int kMaxDepth = 1000;
constexpr int64_t kMaxParts = 1 << 20;

int64_t saturate(__int128 value) { return static_cast<int64_t>(std::clamp<__int128>(value, kLowest, kHighest)); }

struct Bounds {
  int64_t lowest;
  int64_t highest;
};

Bounds combine(Kind kind, Bounds a, Bounds b) {
  switch (kind) {
    case Kind::sum:
      return {a.lowest == kLowest || b.lowest == kLowest ? kLowest : saturate(__int128{a.lowest} + b.lowest),
              a.highest == kHighest || b.highest == kHighest ? kHighest : saturate(__int128{a.highest} + b.highest)};
    case Kind::product: {
      const auto [low, high] = std::minmax({__int128{a.lowest} * b.lowest, __int128{a.lowest} * b.highest,
                                            __int128{a.highest} * b.lowest, __int128{a.highest} * b.highest});
      return {saturate(low), saturate(high)};
    }
    case Kind::floordiv: {
      const int64_t least = std::max<int64_t>(b.lowest, 1);
      const int64_t most = std::max<int64_t>(b.highest, 1);
      const Bounds result{floor_quotient(a.lowest, a.lowest < 0 ? least : most),
                          floor_quotient(a.highest, a.highest < 0 ? most : least)};
      if (b.lowest > 0) return result;
      return {std::min<int64_t>(result.lowest, 0), std::max<int64_t>(result.highest, 0)};
    }
    case Kind::mod: {
      const int64_t last = std::max<int64_t>(b.highest, 1) - 1;
      return {0, a.lowest >= 0 ? std::min(a.highest, last) : last};
    }
    case Kind::min: return {std::min(a.lowest, b.lowest), std::min(a.highest, b.highest)};
    default: return {std::max(a.lowest, b.lowest), std::max(a.highest, b.highest)};
  }
}

int64_t apply(Kind kind, int64_t a, int64_t b) {
  switch (kind) {
    case Kind::sum: return checked_add(a, b);
    case Kind::product: return checked_multiply(a, b);
    case Kind::floordiv: return floor_quotient(a, b);
    case Kind::mod: return floor_remainder(a, b);
    case Kind::min: return std::min(a, b);
    default: return std::max(a, b);
  }
}

template <class T>
int three_way(const T& a, const T& b) {
  if (a < b) return -1;
  return b < a ? 1 : 0;
}

void collect_symbols(const Expr& expr, std::vector<Expr>& found) {
  if (expr.kind() == Kind::symbol && std::ranges::find(found, expr) == found.end()) found.push_back(expr);
  for (const Expr& operand : expr.operands()) collect_symbols(operand, found);
}

std::string parenthesized(const Expr& expr) {
  const bool plain = expr.operands().empty() || expr.kind() == Kind::min || expr.kind() == Kind::max;
  return plain ? to_string(expr) : "(" + to_string(expr) + ")";
}

}  // namespace

int64_t floor_quotient(int64_t a, int64_t b) { return b <= 0 ? 0 : a / b - (a % b < 0 ? 1 : 0); }
int64_t floor_remainder(int64_t a, int64_t b) { return b <= 0 ? 0 : a % b + (a % b < 0 ? b : 0); }

int64_t checked_add(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) fail("the size {} + {} does not fit in 64 bits", a, b);
  return result;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) fail("the size {} * {} does not fit in 64 bits", a, b);
  return result;
}

Expr ExprInternals::wrap(Node node) {
  if (node.lowest == node.highest && node.lowest != kLowest && node.lowest != kHighest) return node.lowest;
  node.hash = std::hash<std::string>{}(node.name) + static_cast<size_t>(node.kind);
  for (const Expr& operand : node.operands) {
    node.hash = node.hash * 1000003 + operand.hash();
    node.depth = std::max(node.depth, operand.node_ ? operand.node_->depth + 1 : 2);
    node.parts += operand.node_ ? operand.node_->parts : 1;
  }
  if (node.depth > kMaxDepth) fail("a size is nested more than {} deep", kMaxDepth);
  if (node.parts > kMaxParts) fail("a size has more than {} parts", kMaxParts);
  Expr expr;
  expr.node_ = std::make_shared<const Node>(std::move(node));
  return expr;
}

Expr ExprInternals::make(Kind kind, std::vector<Expr> operands, std::optional<Expr> quotient) {
  Bounds bounds{operands[0].lowest(), operands[0].highest()};
  for (size_t i = 1; i < operands.size(); ++i) {
    bounds = combine(kind, bounds, {operands[i].lowest(), operands[i].highest()});
  }
  const bool indexed = std::ranges::any_of(operands, has_index);
  return wrap({.kind = kind,
               .operands = std::move(operands),
               .quotient = std::move(quotient),
               .lowest = bounds.lowest,
               .highest = bounds.highest,
               .has_index = indexed});
}

Expr Expr::symbol(std::string name, int64_t lowest, int64_t highest) {
  if (lowest > highest) fail("the range {}..{} of '{}' is empty", lowest, highest, name);
  return ExprInternals::wrap({.name = std::move(name), .lowest = lowest, .highest = highest});
}

Expr Expr::index(std::string name, const Expr& extent) {
  if (extent.highest() <= 1) return 0;
  return ExprInternals::wrap(
      {.name = std::move(name), .extent = extent, .highest = extent.highest() - 1, .has_index = true});
}

Kind Expr::kind() const { return node_ ? node_->kind : Kind::constant; }

int64_t Expr::value() const {
  if (node_) fail("a fixed number is needed, but {} is known only at run time", to_string(*this));
  return value_;
}

const std::string& Expr::name() const {
  INGOT_CHECK(kind() == Kind::symbol);
  return node_->name;
}

std::span<const Expr> Expr::operands() const { return node_ ? node_->operands : std::span<const Expr>(); }
int64_t Expr::lowest() const { return node_ ? node_->lowest : value_; }
int64_t Expr::highest() const { return node_ ? node_->highest : value_; }
size_t Expr::hash() const { return node_ ? node_->hash : static_cast<size_t>(value_); }

int Expr::compare(const Expr& a, const Expr& b) {
  if (a.node_ == b.node_) return three_way(a.value_, b.value_);
  if (a.kind() != b.kind()) return three_way(a.kind(), b.kind());
  const Node& x = *a.node_;
  const Node& y = *b.node_;
  if (x.kind == Kind::symbol) {
    if (const int order = x.name.compare(y.name)) return order;
    if (x.extent && y.extent) return compare(*x.extent, *y.extent);
    return three_way(std::tie(x.lowest, x.highest, x.has_index), std::tie(y.lowest, y.highest, y.has_index));
  }
  if (x.operands.size() != y.operands.size()) return three_way(x.operands.size(), y.operands.size());
  for (size_t i = 0; i < x.operands.size(); ++i) {
    if (const int order = compare(x.operands[i], y.operands[i])) return order;
  }
  return 0;
}

Expr substitute(const Expr& expr, const Substitution& replacements) {
  if (expr.is_constant()) return expr;
  if (expr.kind() == Kind::symbol) {
    const auto found = replacements.find(expr.name());
    return found == replacements.end() ? expr : found->second;
  }
  std::vector<Expr> operands;
  for (const Expr& operand : expr.operands()) operands.push_back(substitute(operand, replacements));
  return std::ranges::equal(operands, expr.operands()) ? expr : make_expr(expr.kind(), operands);
}

int64_t evaluate(const Expr& expr, const SymbolValues& values) {
  if (expr.is_constant()) return expr.value();
  if (expr.kind() == Kind::symbol) {
    const auto found = values.find(expr.name());
    if (found == values.end()) fail("the size '{}' has no value", expr.name());
    return found->second;
  }
  int64_t result = evaluate(expr.operands()[0], values);
  for (const Expr& operand : expr.operands().subspan(1)) result = apply(expr.kind(), result, evaluate(operand, values));
  return result;
}

bool depends_on(const Expr& expr, std::string_view symbol) {
  if (expr.kind() == Kind::symbol) return expr.name() == symbol;
  return std::ranges::any_of(expr.operands(), [&](const Expr& operand) { return depends_on(operand, symbol); });
}

std::vector<Expr> symbols_of(const Expr& expr) {
  std::vector<Expr> found;
  collect_symbols(expr, found);
  return found;
}

std::string to_string(const Expr& expr) {
  const std::span<const Expr> operands = expr.operands();
  switch (expr.kind()) {
    case Kind::constant: return std::to_string(expr.value());
    case Kind::symbol: return expr.name();
    case Kind::sum: {
      std::string text;
      for (const Expr& operand : operands) {
        const std::string term = to_string(operand);
        text += (text.empty() || term[0] == '-' ? "" : "+") + term;
      }
      return text;
    }
    case Kind::product: return join(operands, "*", parenthesized);
    case Kind::floordiv: return join(operands, "/", parenthesized);
    case Kind::mod: return join(operands, "%", parenthesized);
    default:
      return strformat("{}({},{})", expr.kind() == Kind::min ? "min" : "max", to_string(operands[0]),
                       to_string(operands[1]));
  }
}

Expr product(std::span<const Expr> factors) {
  Expr result = 1;
  for (const Expr& factor : factors) result = result * factor;
  return result;
}

std::string to_string(const Shape& shape) {
  return "[" + join(shape, ",", [](const Expr& extent) { return to_string(extent); }) + "]";
}

}  // namespace ingot
