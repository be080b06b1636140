// Scan, sort and scatter.
#include <gmock/gmock.h>

#include <limits>

#include "compiler/codegen/harness.h"
#include "ingot/error.h"
#include "runtime/run_plan.h"

namespace ingot::test {
namespace {

using ir::ReduceOp;
using ir::Value;

using Ordered = OnBackend;

TEST_P(Ordered, ScansAlongAnyAxis) {
  Model m;
  const Value x = m.input({3, 40, 16});
  m.output(m.relu(m.b.scan(ReduceOp::sum, x, 1)));
  m.output(m.b.scan(ReduceOp::max, x, 2));
  m.output(m.b.scan(ReduceOp::prod, m.input({70, 3}, DType::i64, 9), 0));
  check(m);
}

TEST_P(Ordered, ScansALongAxisInBlocks) {
  Model m;
  m.output(m.b.scan(ReduceOp::sum, m.input({2, m.dimension("n", 0, 20000, 20000)}, DType::i32, 100), 1));
  const Plan plan = build(m);
  for (const int64_t n : {0, 1, 64, 65, 4097, 20000}) expect_match(m, plan, m.sample({{"n", n}}));
}

TEST_P(Ordered, SortsStablyAtAnyLength) {
  Model m;
  const Expr n = m.dimension("n", 0, 20, 37);
  m.output(m.b.sort(m.input({3, n}, DType::u8, 5), n, false));
  const Plan plan = build(m);
  for (const int64_t length : {0, 1, 2, 16, 17, 37}) expect_match(m, plan, m.sample({{"n", length}}));
}

TEST_P(Ordered, SortsNaNAsTheGreatestValue) {
  constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Model m;
  const Value x = m.input({1, 7});
  for (const bool descending : {false, true}) m.output(m.b.sort(x, 7, descending));
  const std::vector<double> keys{kNaN, 0.0, -kInfinity, -0.0, kInfinity, -kInfinity, kNaN};
  const NamedTensors got = run_plan(build(m), {{"x0", Tensor::from_doubles(DType::f32, {1, 7}, keys)}});
  const auto order = [&](int i) {
    return std::vector(got[i].tensor.values<int32_t>().begin(), got[i].tensor.values<int32_t>().end());
  };
  EXPECT_THAT(order(0), testing::ElementsAre(2, 5, 1, 3, 4, 0, 6));
  EXPECT_THAT(order(1), testing::ElementsAre(0, 6, 4, 1, 3, 2, 5));
}

TEST_P(Ordered, SelectsAFewOfManyKeysInLinearSpace) {
  Model m;
  m.output(m.b.sort(m.input({1, 100000}), 100, true));
  const Plan plan = build(m);
  expect_match(m, plan, m.sample());
  EXPECT_LE(plan.main().arena_size, 100000 * 4 * 3);
}

TEST_P(Ordered, ScattersInTheOrderOfItsUpdates) {
  // The second count is high enough for the updates to be sorted.
  for (const int64_t count : {7, 50}) {
    Model m;
    const Value data = m.input({2, 6, 16});
    const Value indices = m.input({2, count}, DType::i64, 5);
    const Value updates = m.input({2, count, 16});
    m.output(m.b.scatter(data, indices, updates, {}));
    for (const ReduceOp op : {ReduceOp::sum, ReduceOp::prod, ReduceOp::min, ReduceOp::max}) {
      m.output(m.b.scatter(data, indices, updates, {op}));
    }
    check(m);
  }
}

TEST_P(Ordered, WritesOneRowOfACacheInOneLaunchAndChecksItsIndex) {
  Model m;
  const Value cache = m.input({1, 64, 24});
  const Value place = m.b.checked_index(m.input({1, 1}, DType::i64), m.b.shape(cache), 1);
  m.output(m.b.scatter(cache, place, m.input({1, 1, 24}), {}));
  const Plan plan = build(m);
  EXPECT_EQ(plan.main().launches.size(), 1);
  const auto at = [&](int64_t index) {
    NamedTensors inputs = m.sample();
    inputs[1].tensor = Tensor::from_integers(DType::i64, {1, 1}, {&index, 1});
    return inputs;
  };
  for (const int64_t index : {63, -64}) expect_match(m, plan, at(index));
  for (const int64_t wrong : {int64_t{64}, int64_t{-65}, int64_t{1} << 32}) {
    const auto run = [&] { run_plan(plan, at(wrong)); };
    EXPECT_THAT(run, testing::ThrowsMessage<Error>(testing::HasSubstr("out of range for axis 1 of [1,64,24]")));
  }
}

TEST_P(Ordered, ReadsAFloatsBits) {
  Model m;
  m.output(m.b.bitcast(m.input({5, 8}), DType::i32));
  m.output(m.b.bitcast(m.b.bitcast(m.input({3}, DType::f64), DType::u64), DType::f64));
  check(m);
}

INSTANTIATE_TEST_SUITE_P(, Ordered, testing::Values(Setting{"Cpu"}, Setting{"Gpu"}), name_of_setting);

}  // namespace
}  // namespace ingot::test
