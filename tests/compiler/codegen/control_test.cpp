// Branches, loops and sizes that depend on data.
#include <gmock/gmock.h>

#include "compiler/codegen/harness.h"
#include "ingot/error.h"
#include "runtime/run_plan.h"

namespace ingot::test {
namespace {

using ir::Iteration;
using ir::MapOp;
using ir::ReduceOp;
using ir::Value;
using ir::Values;

using Control = OnBackend;

// A sample whose first input is this number.
NamedTensors sample_with(Model& m, int64_t first) {
  NamedTensors inputs = m.sample();
  inputs[0].tensor = ir::scalar_tensor(inputs[0].tensor.dtype(), first);
  return inputs;
}

void expect_failure(const Plan& plan, const NamedTensors& inputs, const std::string& message) {
  EXPECT_THAT([&] { run_plan(plan, inputs); }, testing::ThrowsMessage<Error>(testing::HasSubstr(message)));
}

TEST_P(Control, AGraphWithoutAnyHasNoSteps) {
  Model m;
  m.output(m.relu(m.input({4})));
  EXPECT_TRUE(build(m).main().steps.empty());
}

TEST_P(Control, AMeasuredSizeShapesWhatFollows) {
  Model m;
  const Value count = m.input({}, DType::i32);
  const Value early = m.linear(m.input({40, 16}), 32);
  const Expr rows = m.b.measure(m.b.add(count, count), 0, 40, "the row count");
  EXPECT_EQ(m.b.measure(m.b.add(count, count), 0, 40, "the same again"), rows);
  m.output(m.linear(m.b.slice(early, 0, 0, rows), 16));
  m.output(early);
  const Plan plan = build(m);
  for (const int64_t half : {0, 3, 20}) expect_match(m, plan, sample_with(m, half));
  expect_failure(plan, sample_with(m, 21), "the row count is 42, but this engine has room for 0..40");
}

TEST_P(Control, BranchesMayDifferInShape) {
  Model m;
  const Value condition = m.input({}, DType::boolean);
  const Value x = m.relu(m.input({6, 16}));
  const Values results = m.b.branch(
      condition,
      [&] {
        return Values{m.linear(x, 16), x};
      },
      [&] {
        const Value few = m.b.slice(x, 0, 1, 2);
        return Values{few, m.b.mul(few, few)};
      });
  m.output(m.b.add(results[0], results[1]));
  const Plan plan = build(m);
  for (const int64_t taken : {0, 1}) expect_match(m, plan, sample_with(m, taken));
}

TEST_P(Control, ARecurrenceRunsForADynamicLength) {
  Model m;
  const Expr length = m.dimension("n", 0, 4, 9);
  const Value projected = m.linear(m.input({length, 2, 16}), 16);
  const Value start = m.input({2, 16});
  const Values results =
      m.b.loop(length, std::nullopt, {start, m.weights({2, 16})}, [&](const Expr& i, const Values& states) {
        const Value x = m.b.reshape(m.b.slice(projected, 0, i, 1), {2, 16});
        const Value next = m.b.map(MapOp::tanh, {m.b.add(x, m.linear(states[1], 16))});
        // The second state takes the first one's old value.
        return Iteration{{next, states[0]}, {next}};
      });
  for (const Value result : results) m.output(result);
  const Plan plan = build(m);
  for (const int64_t n : {0, 1, 9}) expect_match(m, plan, m.sample({{"n", n}}));
}

TEST_P(Control, AConditionalLoopGrowsWhatItCarries) {
  Model m;
  const Value goal = m.input({}, DType::i64);
  const Value x = m.input({1, 3});
  const Value zero = m.b.scalar_like(goal, 0);
  const auto body = [&](const Expr& i, const Values& carried) {
    const Value row = m.b.reduce(ReduceOp::max, m.b.add(carried[0], x), {0});
    return Iteration{{m.b.concat({carried[0], row}, 0)}, {row}, m.b.map(MapOp::less, {m.b.index({}, i + 1), goal})};
  };
  for (const Value result : m.b.loop(int64_t{1} << 40, m.b.map(MapOp::less, {zero, goal}), {x}, body)) m.output(result);
  const Plan plan = build(m);
  for (const int64_t trips : {0, 1, 7}) expect_match(m, plan, sample_with(m, trips));
  expect_failure(plan, sample_with(m, 5000), "the number of iterations is 4097, but this engine has room for 0..4096");
}

TEST_P(Control, BodiesNest) {
  Model m;
  const Value x = m.gelu(m.input({5, 8}));
  const auto inner = [&](const Expr& /*j*/, const Values& y) { return Iteration{{m.b.add(y[0], x)}}; };
  m.output(m.b.loop(4, std::nullopt, {x}, [&](const Expr& i, const Values& y) {
    const Value odd = m.b.cast(m.b.index({}, mod(i, 2)), DType::boolean);
    return Iteration{m.b.branch(
        odd, [&] { return m.b.loop(i, std::nullopt, y, inner); },
        [&] { return Values{m.b.mul(y[0], m.b.softmax(x, {1}))}; })};
  })[0]);
  check(m);
}

TEST_P(Control, AFaultEndsALoopThatWouldNotEndOtherwise) {
  Model m;
  const Value table = m.input({3}, DType::i64, 9);
  m.output(
      m.b.loop(int64_t{1} << 40, std::nullopt, {m.b.scalar_like(table, 0)}, [&](const Expr& i, const Values& /*last*/) {
        const Value entry = m.b.gather(table, {m.b.index({}, i)}, {{0}, {0}}, {});
        return Iteration{{entry}, {}, m.b.map(MapOp::less, {entry, m.b.scalar_like(entry, 9)})};
      })[0]);
  expect_failure(build(m), m.sample(), "out of range for axis 0 of [3]");
}

TEST_P(Control, ACheckRunsThoughNoOutputNeedsIt) {
  Model m;
  const Value flag = m.input({}, DType::boolean);
  m.graph.checks.push_back(m.b.check(flag, flag, "the flag must be set"));
  m.output(m.relu(m.input({4})));
  const Plan plan = build(m);
  EXPECT_TRUE(plan.main().steps.empty());
  expect_match(m, plan, sample_with(m, 1));
  expect_failure(plan, sample_with(m, 0), "the flag must be set");
}

INSTANTIATE_TEST_SUITE_P(, Control,
                         testing::Values(Setting{"CpuFp32"}, Setting{"CpuFp16", Precision::fp16}, Setting{"GpuFp32"},
                                         Setting{"GpuFp16", Precision::fp16}),
                         name_of_setting);

}  // namespace
}  // namespace ingot::test
