// Long chains of views, whose coordinates would grow exponentially if they were all composed.
#include <functional>

#include "compiler/codegen/harness.h"

namespace ingot::test {
namespace {

using ir::Value;

// Reshapes the last three axes, which have 420 elements, and rotates them. No step cancels against another.
Value shuffle(Model& m, Value x, int step) {
  const std::array<Shape, 3> shapes{{{4, 15, 7}, {6, 7, 10}, {5, 12, 7}}};
  Shape shape = shapes.at(step % 3);
  shape.insert(shape.begin(), m.b.shape(x)[0]);
  return m.b.transpose(m.b.reshape(x, shape), {0, 3, 1, 2});
}

Value shuffles(Model& m, Value x, int count, const std::function<Value(Value)>& between = {}) {
  for (int step = 0; step < count; ++step) x = between ? between(shuffle(m, x, step)) : shuffle(m, x, step);
  return x;
}

using ViewChains = OnBackend;

TEST_P(ViewChains, OfAnInputWithADynamicSize) {
  Model m;
  m.output(shuffles(m, m.input({m.dimension("N", 1, 2, 5), 420}), 60));
  const Plan plan = build(m);
  for (const int64_t size : {1, 5}) expect_match(m, plan, m.sample({{"N", size}}));
}

TEST_P(ViewChains, WithArithmeticAndPaddingBetweenTheViews) {
  Model m;
  const auto shifted = [&](Value x) { return m.b.pad(m.b.map(ir::MapOp::neg, {x}), 0, 1, -1, 0.5); };
  m.output(shuffles(m, m.input({64, 420}), 40, shifted));
  m.output(shuffles(m, m.input({1, 420}), 60, [&](Value x) { return m.b.map(ir::MapOp::neg, {x}); }));
  check(m);
}

TEST_P(ViewChains, AroundMatmulsAndOfTheirWeights) {
  Model m;
  const Value hidden = shuffles(m, m.linear(m.input({32, 64}), 420), 35);
  const Value weights = m.b.reshape(shuffles(m, m.weights({64, 420}, 0.05), 35), {420, 64});
  const Value residual = m.b.reshape(shuffles(m, m.input({8, 420}), 35, [&](Value x) { return m.relu(x); }), {3360});
  m.output(m.b.add(m.b.matmul(m.b.reshape(hidden, {32, 420}), weights),
                   m.b.reshape(m.b.slice(residual, 0, 0, 2048), {32, 64})));
  check(m);
}

TEST_P(ViewChains, OfABroadcastAndOfIndices) {
  Model m;
  m.output(shuffles(m, m.b.broadcast(m.input({1, 420}), {3, 420}), 40));
  const Value indices = m.b.reshape(shuffles(m, m.input({1, 420}, DType::i64, 9), 40), {420});
  m.output(m.b.gather(m.input({9}), {indices}, {{0}, {0}}, {420}));
  check(m);
}

TEST_P(ViewChains, ThatCancel) {
  Model m;
  Value x = m.input({3, 4, 5});
  for (int step = 0; step < 1000; ++step) x = m.b.transpose(x, {2, 0, 1});
  m.output(x);
  check(m);
}

TEST_P(ViewChains, OfOrdinaryLengthAreOneKernel) {
  Model m;
  m.output(shuffles(m, m.input({2, 420}), 6));
  EXPECT_EQ(build(m).main().launches.size(), 1);
}

INSTANTIATE_TEST_SUITE_P(, ViewChains, testing::Values(Setting{"Cpu"}, Setting{"GpuFp16", Precision::fp16}),
                         name_of_setting);

}  // namespace
}  // namespace ingot::test
