// The operations of a graph. Each gives one tensor.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/expr.h"
#include "base/tensor.h"
#include "compiler/ir/codes.h"

namespace ingot::ir {

// One element: a double for the float types, otherwise an int64 (with a uint64's bits, or 0 and 1 for a boolean).
using Scalar = std::variant<double, int64_t>;
// The element at a row-major position.
Scalar scalar_at(const Tensor& tensor, int64_t position);
// Of rank 0, converted to `dtype`.
Tensor scalar_tensor(DType dtype, Scalar value);

// Expressions in operations are over the graph's dimensions and these symbols, whose names start with '$'.
// The result's coordinate along an axis: "$0", "$1", ...
Expr coordinate(int axis, const Expr& extent);
std::vector<Expr> coordinates(const Shape& shape);
// Replaces the coordinate symbols in `expr` by `values`.
Expr at_coordinates(const Expr& expr, std::span<const Expr> values);

struct Type {
  DType dtype = DType::f32;
  Shape shape;
};

struct Input {
  std::string name;
  std::string fixed_value;  // For people, if the graph has a constant in its place, and checks that it equals that.
};

struct Constant {
  Tensor value;
  // Even if it is one number, kernels load it. Layers that differ only in such numbers, as in their scales, share code.
  bool opaque = false;
};

// An int64 tensor whose elements are an expression of their coordinates.
struct Index {
  Expr value;
};

// Operands have the result's shape and, except where noted, its dtype. f16 and bf16 are computed as f32.
// Integer arithmetic wraps.
enum class MapOp : uint8_t {
  copy,
  cast,     // From any dtype. Float to integer truncates and saturates, with NaN as 0. To boolean is `!= 0`.
  bitcast,  // Between a float and an integer of 32 bits, or of 64.
  neg,
  abs,
  // Floats only. `round` sends halves to the even neighbour, and the next three are ir::round_to.
  floor,
  ceil,
  round,
  to_int8,
  to_uint8,
  to_e4m3,
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  tanh,
  asinh,
  acosh,
  atanh,
  erf,
  sigmoid,
  // Two operands.
  add,
  sub,
  mul,
  div,  // Integers truncate, and give 0 for a zero divisor.
  rem,  // With the dividend's sign, as C's % and fmod. Integers give 0 for a zero divisor.
  pow,  // An integer to a negative power is 0, unless the base is 1 or -1.
  min,  // NaN if either operand is.
  max,
  // Integers; the first three also take booleans. A shift by the width or more gives 0; right shifts are logical.
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  // Two operands of any one dtype, giving a boolean.
  equal,
  less,
  less_equal,
  // A boolean, the value where it is true, the value where it is false.
  select,
};

struct Map {
  MapOp op;
};

// result[coordinates] = operand[source]: reshape, transpose, slice, broadcast, pad and windows.
// With a fill, a source outside the operand gives that value. Without one, the source is always inside.
struct View {
  std::vector<Expr> source;
  std::optional<Scalar> fill;
};

struct Concat {
  int axis = 0;
};

// A view with some source coordinates read from tensors. The operands are the data, then one int32 or int64 tensor of
// the result's shape for each of `axes`. A negative index counts from the end; one out of range fails the run.
struct Gather {
  std::vector<int> axes;     // Of the data.
  std::vector<Expr> source;  // One for each axis of the data; unused, and 0, for those in `axes`.
};

// min and max pass NaN on. Reducing nothing gives the identity: 0, 1, or the highest or lowest value (infinite for
// floats).
enum class ReduceOp : uint8_t { sum, prod, min, max };

// The reduced axes stay, with size 1.
struct Reduce {
  ReduceOp op;
  std::vector<int> axes;  // Ascending.
};

// Each element reduces those up to and including itself.
struct Scan {
  ReduceOp op;
  int axis = 0;
};

// Of data [B, D, W], integer indices [B, U] and updates [B, U, W]: for each u in turn, updates[b, u] replaces
// data[b, indices[b, u]] or is combined with it. One whose index is outside [0, D) is dropped, so a model's own indices
// go through Builder::checked_index first.
struct Scatter {
  std::optional<ReduceOp> op;
  bool sorted = false;  // The indices are known never to fall along U.
};

// Of keys [R, N]: the int32 positions [R, K] of the first K <= N in order. Equal keys keep theirs, and NaN is greatest.
struct Sort {
  bool descending = false;
};

// What Sort becomes. Of keys [R, N] and pairs of sorted runs of positions [R, M, 2, W]: the first K <= 2 W of each
// pair's merge, [R, M, K].
struct Merge {
  bool descending = false;
};

// The next three work on int64 keys, of which a negative one stands for none.

// A hash table of keys [N]: int32 [slots], a multiple of four that is above N. Only Find gives them a meaning.
struct Table {};

// Of a Table, its keys, and keys of the result's shape: the int32 position of the first that equals each, or -1.
struct Find {};

// Of keys [B, kWidth] and the int32 number of keys in each row, [B]: the first K in row-major order, [K]. There must be
// that many.
struct Compact {
  static constexpr int64_t kWidth = 1024;
};

// Its first operand. Wherever that is used and the second, a boolean, is false, the run fails with the message.
// A third operand is an int64 that is not negative, and takes the place of the "{}" that the message then ends in.
struct Check {
  std::string message;
  bool deferred = false;  // As the plan's Fault.
};

// The next three are control nodes, for which the host steps in. They have no value of their own. They define computed
// dimensions, which any later node may use. A subgraph has the dimensions and the origins of the model's graph.
struct Graph;
using Subgraph = std::shared_ptr<const Graph>;

// Gives a dimension the value of an int64 scalar.
struct Measure {
  std::string size;
};

// The operands are a boolean scalar, the inputs of the branch for true, and those of the branch for false.
struct If {
  std::array<Subgraph, 2> branches;
  std::vector<Type> results;  // With a computed dimension wherever the branches differ.
};

// The operands are the body's inputs, of which the first `carried` are replaced by its first outputs after each
// iteration. Its other outputs are stacked along a new first axis. A conditional loop has one more operand and one more
// output, both last: boolean scalars that say whether to start and whether to go on.
struct Loop {
  Subgraph body;
  Expr limit;
  size_t carried = 0;
  bool conditional = false;
  std::string counter;
  std::string trips;          // A dimension for the length of the stacks; empty if that is the limit.
  std::vector<Type> results;  // With a computed dimension wherever a carried value changes its size.
};

// Kernels from outside Ingot, as ir/external.h describes them. It has no value of its own, and gives the same results
// for the same operands.
struct ExternalKernel;
struct External {
  std::shared_ptr<const ExternalKernel> kernel;
};

// One of the results of its operand: an If, a Loop or an External.
struct Result {
  int index = 0;
};

// One spatial axis of a sliding window.
struct WindowAxis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;
  bool operator==(const WindowAxis&) const = default;
};
using Window = std::vector<WindowAxis>;

// How many positions the window takes along an axis of this extent.
Expr window_positions(const WindowAxis& axis, const Expr& extent);

// The rest are composites: they have tuned kernels, and `decompose` spells each in the primitives above.

// [batch..., M, K] x [batch..., K, N], with equal batch axes.
struct MatMul {};

// [N, C, spatial...] with weights [O, C / groups, window...], padded with zeros.
struct Conv {
  Window window;
  int64_t groups = 1;
};

// softmax(scale * Q K^T + bias) V, of Q [B, H, S, D], K [B, G, T, D], V [B, G, T, E] and optionally bias [B, H, S, T].
// Query head h uses key head h / (H / G). A row whose scores are all minus infinity gives zeros.
struct Attention {
  double scale = 1;
  bool causal = false;  // Query s sees only the keys t <= s.
};

// Of features [S, C], int32 sources [T, M] and weights [O, T, C]: [M, O], where row m sums over the taps t the products
// of weights[:, t] and features[sources[t, m]]. A source of -1 adds nothing, and all others are in range.
struct SparseConv {};

// What the three products become once their operands are arranged for a kernel. The operands are
//   data     [G, M, spatial..., C]
//   weights  [G, ceil(N / n), taps * ceil(C / c), n, c]   in blocks of n columns by c channels, padded with zeros
// and the result is [G, M, positions..., N]. Taps are the window's cells in row-major order. Without a window this is
// G matrix products.
// With a third operand, SparseConv's sources, the data is [1, S, C] and has no window. The result is then that of
// [1, M, T * C], whose row m is the rows sources[:, m] side by side.
struct Gemm {
  Window window;
  // Column 32a + 8b + 2d + e of the result (b, d < 4; e < 2) lies at 32a + 8d + 2b + e in the weights, so that the
  // accumulators of one tensor-core thread are eight neighbouring columns. n is then a multiple of 32.
  bool interleaved = false;
};

using Op =
    std::variant<Input, Constant, Index, Map, View, Concat, Gather, Reduce, Scan, Scatter, Sort, Merge, Table, Find,
                 Compact, Check, Measure, If, Loop, External, Result, MatMul, Conv, SparseConv, Attention, Gemm>;

MapOp rounding_to(Code code);
std::optional<Code> code_of(MapOp op);

int arity_of(MapOp op);
std::string_view name_of(MapOp op);
std::string_view name_of(ReduceOp op);
Scalar identity_of(ReduceOp op, DType dtype);

// For std::visit.
template <class... Visitors>
struct Overloaded : Visitors... {
  using Visitors::operator()...;
};
template <class... Visitors>
Overloaded(Visitors...) -> Overloaded<Visitors...>;

}  // namespace ingot::ir
