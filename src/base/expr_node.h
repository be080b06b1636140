// The representation of Expr, shared by expr.cpp and expr_simplify.cpp alone.
#pragma once

#include "base/expr.h"

namespace ingot {

struct Expr::Node {
  Kind kind = Kind::symbol;
  std::string name;
  std::vector<Expr> operands;
  std::optional<Expr> extent;    // Of an index symbol.
  std::optional<Expr> quotient;  // Of mod(a, b): floordiv(a, b), which sums look for to put `a` together again.
  int64_t lowest = 0;
  int64_t highest = 0;
  bool has_index = false;  // Whether an index symbol occurs in it.
  size_t hash = 0;
  int depth = 1;
  int64_t parts = 1;  // Counting a shared operand each time it is used, as a walk does.
};

struct ExprInternals {
  using Node = Expr::Node;
  // Builds an operation as it is given, without simplifying.
  static Expr make(Expr::Kind kind, std::vector<Expr> operands, std::optional<Expr> quotient = {});
  static Expr wrap(Node node);
  static const Node& node(const Expr& expr) { return *expr.node_; }
  static bool has_index(const Expr& expr) { return expr.node_ && expr.node_->has_index; }
};

// As floordiv and mod of Expr.
int64_t floor_quotient(int64_t a, int64_t b);
int64_t floor_remainder(int64_t a, int64_t b);
// These throw on overflow.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);

}  // namespace ingot
