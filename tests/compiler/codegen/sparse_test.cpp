// Hash tables, sparse convolutions, and sizes that stay on the device.
#include <gmock/gmock.h>

#include "base/format.h"
#include "compiler/codegen/harness.h"
#include "compiler/codegen/sparse_layers.h"
#include "ingot/error.h"
#include "runtime/run_plan.h"

namespace ingot::test {
namespace {

using ir::MapOp;
using ir::ReduceOp;
using ir::Value;
using testing::ThrowsMessage;

using Keys = OnBackend;

TEST_P(Keys, FindsTheFirstOfEqualKeys) {
  Model m;
  const Value keys = m.b.sub(m.input({m.dimension("n", 0, 3000, 5000)}, DType::i64, 4000), m.b.scalar(DType::i64, 9));
  const Value wanted = m.b.sub(m.input({3, 2000}, DType::i64, 4100), m.b.scalar(DType::i64, 9));
  // The second table has hardly more slots than keys.
  for (const int64_t spread : {16, 4}) m.output(m.b.find(m.b.table(keys, spread), wanted));
  const Plan plan = build(m);
  for (const int64_t n : {0, 1, 257, 5000}) expect_match(m, plan, m.sample({{"n", n}}));
}

TEST_P(Keys, FindsInATableOfConstants) {
  Model m;
  const Value keys = m.b.constant(m.random(DType::i64, {100}, 150));
  m.output(m.b.find(m.b.table(keys, 8), m.input({200}, DType::i64, 150)));
  check(m);
}

TEST_P(Keys, ComputesOnACountWithoutTheHost) {
  Model m;
  // It is tuned for few sites, so that on a GPU each block goes round its grid-stride loop several times.
  const Value keys = positive_keys(m, m.input({m.dimension("n", 0, 2, 700), ir::Compact::kWidth}, DType::i64, 50), 10);
  const Value numbers = m.b.cast(keys, DType::f32);
  m.output(keys);
  m.output(m.b.transpose(m.b.mul(m.b.reshape(numbers, {m.b.shape(keys)[0], 1}), m.weights({3})), {1, 0}));
  m.output(m.b.reduce(ReduceOp::sum, keys, {0}));
  m.output(m.b.scan(ReduceOp::sum, keys, 0));
  const Plan plan = build(m);
  EXPECT_EQ(plan.main().steps.empty(), options_.target.backend == Backend::cuda);
  for (const int64_t n : {0, 1, 2, 700}) expect_match(m, plan, m.sample({{"n", n}}));
}

TEST_P(Keys, HasTheHostReadACountBesideOtherSteps) {
  Model m;
  const Value keys = positive_keys(m, m.input({2, ir::Compact::kWidth}, DType::i64, 50), 1000);
  const Value condition = m.b.reshape(m.input({1}, DType::boolean, 2), {});
  const auto same = [&] { return ir::Values{keys}; };
  m.output(m.b.branch(condition, same, [&] { return ir::Values{m.b.add(keys, keys)}; })[0]);
  const Plan plan = build(m);
  EXPECT_FALSE(plan.main().dimensions[0].on_device);
  expect_match(m, plan, m.sample());
}

TEST_P(Keys, PutsANumberInAFault) {
  Model m;
  const Value x = m.input({4}, DType::i64);
  m.b.expect(m.b.map(MapOp::less, {x, m.b.scalar(DType::i64, 0)}), "found {}", x);
  m.output(x);
  const Plan plan = build(m);
  for (const int64_t number : {0, 12345}) {
    const NamedTensors inputs{{"x0", Tensor::from_integers(DType::i64, {4}, std::vector<int64_t>{-1, -1, number, -1})}};
    EXPECT_THAT([&] { run_plan(plan, inputs); },
                ThrowsMessage<Error>(testing::EndsWith(strformat("found {}", number))));
  }
}

INSTANTIATE_TEST_SUITE_P(, Keys, testing::Values(Setting{"Cpu"}, Setting{"Gpu"}), name_of_setting);

using Sparse = OnBackend;

TEST_P(Sparse, ConvolvesAnyWidths) {
  options_.most_candidates = 7;
  Model m;
  const Expr n = m.dimension("n", 0, 300, 600);
  Value x = m.input({n, 5});
  for (const auto& [taps, columns] : {std::pair(27, 16), {9, 40}, {3, 136}, {8, 3}}) {
    x = m.relu(m.b.add(sparse_conv(m, x, n, taps, columns), m.weights({columns})));
  }
  m.output(x);
  const Plan plan = build(m);
  for (const int64_t sites : {0, 1, 129, 600}) expect_match(m, plan, m.sample({{"n", sites}}));
}

TEST_P(Sparse, RunsLayersOnACountOfSites) {
  Model m;
  add_sparse_layers(m);
  const Plan plan = build(m);
  EXPECT_EQ(plan.main().steps.empty(), options_.target.backend == Backend::cuda);
  for (const int64_t n : {0, 1, 120}) expect_match(m, plan, m.sample({{"n", n}}));
}

TEST_P(Sparse, ConvolvesDoublesAsPrimitives) {
  Model m;
  m.output(sparse_conv(m, m.input({50, 3}, DType::f64), 70, 9, 4));
  check(m);
}

INSTANTIATE_TEST_SUITE_P(, Sparse, testing::ValuesIn(all_settings()), name_of_setting);

}  // namespace
}  // namespace ingot::test
