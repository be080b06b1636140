// Elementwise operations, views, gathers and reductions against the interpreter.
#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "base/error.h"
#include "compiler/codegen/harness.h"
#include "compiler/interpreter/interpreter.h"
#include "runtime/run_plan.h"

namespace ingot::test {
namespace {

using ir::MapOp;
using ir::ReduceOp;
using ir::Value;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::vector<MapOp> operations(MapOp first, MapOp last) {
  std::vector<MapOp> all;
  for (auto op = static_cast<int>(first); op <= static_cast<int>(last); ++op) all.push_back(static_cast<MapOp>(op));
  return all;
}

// Every pair of the input's elements, as two operands.
std::vector<Value> pairs_of(Model& m, Value x) {
  const Expr count = m.b.shape(x)[0];
  return {m.b.reshape(x, {count, 1}), x};
}

// The results as one output, so that they take few kernels.
void output_all(Model& m, const std::vector<Value>& results) { m.output(m.b.concat(results, 0)); }

using Primitives = OnBackend;

TEST_P(Primitives, FloatFunctionsHoldTheirPrecisionOverTheWholeRange) {
  std::vector<double> values{0, -0.0, kInfinity, -kInfinity, std::nan(""), 0.5, 1.5, 2.5, 88.5, 89, -87, -110};
  for (int step = 0; values.size() < 1024; ++step)
    values.push_back((step % 2 == 0 ? 1e-5 : -1e-5) * std::pow(1.016, step));
  Model m;
  const Value x = m.input({1024});
  std::vector<Value> results;
  // A NaN that is rounded to an integer fails the run.
  const Value numbers = m.b.select(m.b.map(MapOp::equal, {x, x}), x, m.b.scalar_like(x, 3));
  for (const MapOp op : operations(MapOp::neg, MapOp::sigmoid)) {
    results.push_back(m.b.map(op, {op == MapOp::to_int8 || op == MapOp::to_uint8 ? numbers : x}));
  }
  output_all(m, results);
  const NamedTensors inputs{{"x0", Tensor::from_doubles(DType::f32, {1024}, values)}};
  const Tensor got = run_plan(build(m), inputs)[0].tensor;
  const Tensor expected = interpret(m.graph, inputs)[0].tensor;
  for (int64_t i = 0; i < got.count(); ++i) {
    const double a = got.double_at(i);
    const double b = expected.double_at(i);
    const bool close = a == b || std::abs(a - b) <= 6e-7 * std::abs(b) + 1e-38 || (std::isnan(a) && std::isnan(b));
    ASSERT_TRUE(close) << name_of(operations(MapOp::neg, MapOp::sigmoid)[i / 1024]) << " of " << values[i % 1024]
                       << " is " << a << ", not " << b;
  }
}

TEST_P(Primitives, IntegerOperationsAreExactAtTheExtremes) {
  const std::vector<int64_t> values{
      0, 1, -1, 2, -3, 7, 8, 31, 64, 127, -128, INT32_MIN, INT32_MAX, (1LL << 53) + 1, INT64_MIN, INT64_MAX};
  for (const DType dtype : {DType::i8, DType::u16, DType::i32, DType::i64, DType::u64}) {
    Model m;
    const std::vector<Value> x = pairs_of(m, m.input({16}, dtype));
    std::vector<Value> results;
    for (const MapOp op : operations(MapOp::add, MapOp::less_equal)) results.push_back(m.b.cast(m.b.map(op, x), dtype));
    results.push_back(m.b.add(m.b.map(MapOp::neg, {x[0]}), m.b.map(MapOp::abs, {x[1]})));
    output_all(m, results);
    expect_match(m, build(m), {{"x0", Tensor::from_integers(dtype, {16}, values)}});
  }
}

TEST_P(Primitives, CastsRoundAndSaturate) {
  const std::vector<double> values{0,    -0.9,  1.5,   255.9, 256,  -129, 3e9,       -1e19,
                                   1e19, 65519, 65520, 1e-7,  2049, 257,  kInfinity, std::nan("")};
  Model m;
  const Value x = m.input({16});
  std::vector<Value> results;
  for (const DType dtype : {DType::u8, DType::i8, DType::i32, DType::u32, DType::i64, DType::u64, DType::boolean}) {
    results.push_back(m.b.cast(m.b.cast(x, dtype), DType::i64));
  }
  for (const DType dtype : {DType::f16, DType::bf16}) {
    results.push_back(
        m.b.cast(m.b.mul(m.b.cast(m.b.cast(x, dtype), DType::f32), m.b.scalar_like(x, 1 << 24)), DType::i64));
  }
  output_all(m, results);
  expect_match(m, build(m), {{"x0", Tensor::from_doubles(DType::f32, {16}, values)}});
}

TEST_P(Primitives, ReductionsOverShortAndLongRowsAndColumns) {
  Model m;
  m.output(m.b.softmax(m.input({5, 197}), {1}));
  m.output(m.b.softmax(m.input({3, 40000}), {1}));
  m.output(m.layer_norm(m.input({2, 300, 16}), {1}));
  m.output(m.layer_norm(m.input({3, 6, 10, 24}), {1, 3}));
  m.output(m.b.reduce(ReduceOp::min, m.input({9, 1500}, DType::i64, 1e15), {0, 1}));
  m.output(m.layer_norm(m.input({2, 50, 48, 8}), {1, 2}));
  m.output(m.b.reduce(ReduceOp::prod, m.input({3, 32}, DType::u8, 200), {0}));
  check(m);
}

TEST_P(Primitives, EmptyTensorsPassThrough) {
  Model m;
  const Value empty = m.input({4, 0});
  m.output(m.b.reduce(ReduceOp::sum, empty, {1}));
  m.output(m.b.matmul(empty, m.input({0, 3})));
  m.output(m.b.pad(empty, 1, 1, 2, 5.0));
  m.output(m.relu(empty));
  check(m);
}

TEST_P(Primitives, OneTensorFillsManyOutputs) {
  Model m;
  const Value x = m.input({6, 16});
  const Value y = m.linear(x, 8);
  for (const Value value : {y, y, x, m.b.transpose(y, {1, 0}), m.weights({3}), m.b.scalar_like(x, 2)}) m.output(value);
  check(m);
}

TEST_P(Primitives, GatherCountsFromTheEndAndReportsAnIndexOutOfRange) {
  Model m;
  const Value ids = m.b.reshape(m.input({3}, DType::i64), {3, 1});
  m.output(m.b.gather(m.weights({10, 16}), {ids}, {{0}, {0, ir::coordinate(1, 16)}}, {3, 16}));
  const Plan plan = build(m);
  const auto with = [](const std::vector<int64_t>& values) {
    return NamedTensors{{"x0", Tensor::from_integers(DType::i64, {3}, values)}};
  };
  expect_match(m, plan, with({9, -10, -1}));
  for (const int64_t wrong : {int64_t{10}, int64_t{-11}, int64_t{1} << 32}) {
    const auto run = [&] { run_plan(plan, with({0, wrong, 1})); };
    EXPECT_THAT(run, testing::ThrowsMessage<Error>(testing::HasSubstr("out of range for axis 0 of [10,16]")));
  }
}

INSTANTIATE_TEST_SUITE_P(, Primitives, testing::Values(Setting{"Cpu"}, Setting{"Gpu"}), name_of_setting);

}  // namespace
}  // namespace ingot::test
