// The kernels of generation: attention over a partly visible cache, and GEMMs of few rows.
#include <algorithm>
#include <limits>

#include "compiler/codegen/decoder_layers.h"
#include "runtime/run_plan.h"

namespace ingot::test {
namespace {

using ir::MapOp;
using ir::Value;

class Decoding : public OnBackend {
 protected:
  // The model's first input holds each row's position.
  void check_at(Model& m, const Plan& plan, const std::vector<int64_t>& positions, SymbolValues sizes = {}) const {
    SCOPED_TRACE(testing::PrintToString(positions));
    sizes["batch"] = std::ssize(positions);
    NamedTensors inputs = m.sample(sizes);
    inputs[0].tensor = Tensor::from_integers(DType::i64, {std::ssize(positions)}, positions);
    expect_match(m, plan, inputs);
  }
};

struct Heads {
  int64_t key_heads;
  int64_t sharing;
  int64_t width;
  int64_t value_width;
};

void attend(Model& m, const Expr& batch, const Heads& h, const Expr& queries, int64_t keys, Value bias,
            double cap = 0) {
  const Value q = m.input({batch, h.key_heads * h.sharing, queries, h.width});
  const Value k = repeat_heads(m, m.input({batch, h.key_heads, keys, h.width}), h.sharing);
  const Value v = repeat_heads(m, m.input({batch, h.key_heads, keys, h.value_width}), h.sharing);
  m.output(m.b.attention(q, k, v, bias, {.scale = 0.1, .cap = cap}));
}

TEST_P(Decoding, OneTokenSeesTheCacheUpToItsPosition) {
  Model m;
  const Expr batch = m.dimension("batch", 1, 1, 3);
  attend(m, batch, {2, 3, 24, 40}, 1, 1301, window_mask(m, m.input({batch}, DType::i64), 1, 1301, 1301));
  const Plan plan = build(m);
  check_at(m, plan, {0});
  check_at(m, plan, {1300, 15});
  check_at(m, plan, {16, -1, 777});
}

TEST_P(Decoding, ALongCacheGoesRoundTheRings) {
  Model m;
  attend(m, 1, {1, 2, 8, 8}, 1, 40000, window_mask(m, m.input({1}, DType::i64), 1, 40000, 39000));
  check_at(m, build(m), {39900});
}

TEST_P(Decoding, WideHeadsTakeASlidingWindowAndASoftCap) {
  Model m;
  const Value bias = window_mask(m, m.input({2}, DType::i64), 3, 600, 101, std::numeric_limits<float>::lowest());
  attend(m, 2, {1, 7, 256, 256}, 3, 600, bias, 1.5);
  const Plan plan = build(m);
  check_at(m, plan, {5, 597});
  // The first query sees nothing. Its bias is finite, so it takes the mean of all the values.
  check_at(m, plan, {-1, 333});
}

TEST_P(Decoding, ABiasInsideTheBoundsIsStillAdded) {
  Model m;
  const Value window = window_mask(m, m.input({2}, DType::i64), 1, 301, 90);
  const Value holes = m.b.select(m.input({301}, DType::boolean, 2), window, m.b.scalar(DType::f32, kMinusInfinity));
  attend(m, 2, {3, 1, 64, 64}, 1, 301, m.b.add(holes, m.input({3, 1, 301})));
  attend(m, 2, {1, 2, 16, 16}, 1, 301, holes);
  check_at(m, build(m), {300, 40});
}

TEST_P(Decoding, FewQueriesNeedNoMask) {
  Model m;
  const Value k = m.input({1, 2, 1500, 32});
  m.output(m.b.attention(m.input({1, 2, 1, 32}), k, k, {}, {0.2}));
  m.output(m.b.attention(m.input({1, 6, 37, 32}), k, k, {}, {0.2, true}));
  check(m);
}

TEST_P(Decoding, APromptSeesTheCacheBeforeIt) {
  Model m;
  const Expr length = m.dimension("length", 1, 150, 200);
  const Value starts = m.input({2}, DType::i64);
  attend(m, 2, {1, 2, 40, 24}, length, 701, window_mask(m, starts, length, 701, 701));
  const Value window = window_mask(m, starts, length, 600, 170, -1e30);
  attend(m, 2, {1, 1, 16, 16}, length, 600, m.b.add(window, m.input({600})), 2);
  const Plan plan = build(m);
  check_at(m, plan, {0, 450}, {{"length", 150}});
  check_at(m, plan, {-140, 257}, {{"length", 199}});
  check_at(m, plan, {64, 599}, {{"length", 1}});
}

TEST_P(Decoding, APromptTakesWideHeads) {
  Model m;
  const Value k = m.input({1, 1, 90, 256});
  m.output(m.b.attention(m.input({1, 2, 90, 256}), k, k, {}, {0.06, true}));
  m.output(m.b.attention(m.input({1, 1, 70, 256}), k, k, m.input({70, 90}), {0.06}));
  check(m);
}

TEST_P(Decoding, FewRowsGoThroughANormAndAGatedLayer) {
  Model m;
  const Expr batch = m.dimension("batch", 1, 1, 7);
  m.output(gated_layer(m, m.linear(m.input({batch, 1, 24}), 192), 1100));
  const Plan plan = build(m);
  for (const int64_t rows : {1, 4, 7}) expect_match(m, plan, m.sample({{"batch", rows}}));
}

TEST_P(Decoding, ANormThatOthersReadTooIsStillStored) {
  Model m;
  const Value normal = m.layer_norm(m.input({3, 384}), {1});
  m.output(m.linear(normal, 360));
  m.output(m.b.mul(normal, normal));
  const Value again = rms_norm(m, m.input({2, 384}));
  m.output(m.b.add(again, m.linear(again, 384)));
  check(m);
}

TEST_P(Decoding, ProductsOfFewRowsHaveAnySize) {
  Model m;
  m.output(m.linear(m.input({1, 9001}), 37));
  m.output(m.linear(m.input({16, 70}), 2999));
  m.output(m.linear(m.input({9, 40}), 9003));
  m.output(m.linear(m.input({2, 33}), 5500));
  m.output(m.linear(m.input({1, 16}), 17002));
  m.output(m.linear(m.input({3, 70000}), 2));
  check(m);
}

TEST_P(Decoding, SmallKernelsShareALaunchOnlyIfTheyAreIndependent) {
  Model m;
  const Expr batch = m.dimension("batch", 1, 1, 3);
  const Value x = m.input({batch, 5, 56});
  m.output(m.gelu(m.b.slice(x, 1, 0, 3)));
  m.output(m.b.map(MapOp::neg, {m.input({131})}));
  const Value shared = m.gelu(m.gelu(m.gelu(x)));
  m.output(m.b.add(shared, m.b.slice(shared, 2, 7, 1)));
  const Plan plan = build(m);
  EXPECT_EQ(plan.main().launches.size(), options_.target.backend == Backend::cuda ? 2U : 4U);
  for (const int64_t rows : {1, 3}) expect_match(m, plan, m.sample({{"batch", rows}}));
}

TEST_P(Decoding, TheMaximumOfAVocabularyIsFoundAgain) {
  Model m;
  const Value x = m.input({2, 33003});
  const Value is_peak = m.b.map(MapOp::equal, {x, m.b.reduce(ir::ReduceOp::max, x, {1})});
  const Value positions = m.b.index({33003}, ir::coordinate(0, 33003));
  m.output(m.b.reduce(ir::ReduceOp::min, m.b.select(is_peak, positions, m.b.scalar(DType::i64, 33003)), {1}));
  m.output(m.b.softmax(x, {1}));
  check(m);
}

INSTANTIATE_TEST_SUITE_P(, Decoding, testing::ValuesIn(all_settings()), name_of_setting);

}  // namespace
}  // namespace ingot::test
