// What a target's kernels take, in the precision of each node.
#pragma once

#include <map>

#include "compiler/ir/graph.h"
#include "compiler/toolchain/target.h"

namespace ingot::passes {

// How a Gemm's operands are arranged.
struct GemmFormat {
  DType operand = DType::f32;  // u8 for the bytes of codes.
  bool tensor_cores = false;   // Then the weights' columns are interleaved.
  int channel_multiple = 1;    // Of the data, whose rows also start at such multiples.
  int channel_block = 1;       // Of the weights.
};

Precision precision_for(ir::Code code);

struct Formats {
  Target target;
  Precision precision = Precision::fp32;
  std::map<int, Precision> pinned;  // By origin.

  // The widest that any of its origins is pinned to, if any is.
  Precision precision_of(const ir::Node& node) const;
  // How its result, or a product's operand, is stored if it may lose precision.
  DType narrowed(const ir::Node& node) const;

  // Whether a MatMul, a Conv or a SparseConv is worth a matrix kernel.
  static bool has_gemm(const ir::Graph& graph, const ir::Node& node);
  // Of one of those, or a Gemm.
  GemmFormat gemm(const ir::Graph& graph, const ir::Node& node) const;
  // The columns in one block of weights.
  Expr column_block(const GemmFormat& format, const Expr& columns) const;

  bool has_tensor_cores(Precision of) const;
  bool has_fused_attention(const ir::Graph& graph, const ir::Node& attention) const;

 private:
  bool tensor_cores_take(const ir::Node& node) const;
};

}  // namespace ingot::passes
