// What all the attention generators know about their problem.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compiler/codegen/source.h"

namespace ingot::codegen {

class AttentionProblem {
 public:
  explicit AttentionProblem(const Job& job);

  const Job& job;
  const ir::Attention& attention;
  Shape query_shape;
  Shape key_shape;
  int64_t head_dim;
  int64_t value_dim;
  Expr key_heads;  // Those of all the batch's items.
  Expr sharing;    // The query heads of one key head.

  Source source;  // It has all that kernels/common/attention.h asks of a config.

  // The queries of one key head, over all the heads that share it.
  Expr shared_queries() const { return sharing * query_shape[2]; }
  std::string label(std::string_view kernel) const;

 private:
  // The coordinates of a query, in terms of the variables `group` and `row`.
  std::vector<Expr> query_coordinates() const;
  void write_rows_of(std::string_view name, int operand);
  void write_bias();
  void write_bounds();
};

}  // namespace ingot::codegen
