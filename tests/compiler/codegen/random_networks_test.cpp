// Seeded random networks of branches that split and concatenate. INGOT_RANDOM_GRAPHS sets how many.
#include <algorithm>
#include <cstdlib>

#include "compiler/codegen/arena.h"
#include "compiler/codegen/branches.h"
#include "compiler/codegen/harness.h"
#include "compiler/codegen/verify_memory.h"
#include "runtime/run_plan.h"

namespace ingot::test {
namespace {

using ir::MapOp;
using ir::Value;

// All its tensors are images of one size, so that any of them can be joined along the channels.
class NetworkGrower {
 public:
  explicit NetworkGrower(Model& model) : m_(model), b_(model.b) {
    const Expr batch = m_.pick(0, 2) == 0 ? m_.dimension("n", 1, 2, 5) : Expr(m_.pick(1, 2));
    const Expr height = m_.pick(0, 4) == 0 ? m_.dimension("h", 2, 4, 7) : Expr(m_.pick(3, 6));
    images_.push_back(m_.input({batch, 16, height, 4}));
    images_.push_back(layer(images_[0]));
  }

  void grow(int steps) {
    for (int step = 0; step < steps; ++step) {
      const Value image = next();
      if (channels(image) <= 128) images_.push_back(image);
    }
    m_.output(layer(b_.concat({any(), images_.back()}, 1)));
    const Value x = layer(any());
    const Value y = layer(any(), channels(x));
    const auto axis = static_cast<int>(m_.pick(0, 3));
    m_.output(m_.pick(0, 1) == 0 ? b_.concat({x, y}, axis) : layer(b_.concat({x, y}, axis)));
    m_.output(m_.pick(0, 1) == 0 ? any() : b_.concat({flat(b_.concat({x, any()}, 1)), flat(layer(x))}, 1));
  }

 private:
  int64_t channels(Value x) const { return b_.shape(x)[1].value(); }
  Value any() { return images_[m_.pick(std::max<int64_t>(0, std::ssize(images_) - 5), std::ssize(images_) - 1)]; }

  Value flat(Value x) {
    const Shape shape = b_.shape(x);
    return b_.reshape(x, {shape[0], shape[1] * shape[2] * shape[3]});
  }

  Value layer(Value x, int64_t width = 0) {
    if (width == 0) width = std::array<int64_t, 6>{8, 16, 16, 24, 32, 6}.at(m_.pick(0, 5));
    const Value y = m_.conv(x, width, m_.pick(0, 1) == 0 ? ir::Window(2) : ir::Window(2, {3, 1, 1, 1, 1}));
    return m_.pick(0, 1) == 0 ? y : b_.map(MapOp::tanh, {y});
  }

  Value next() {
    const Value x = any();
    const int64_t half = channels(x) / 2;
    switch (m_.pick(0, 9)) {
      case 0: return b_.concat({x, any()}, 1);
      case 1: return b_.concat({x, layer(x)}, 1);
      case 2: return b_.concat({layer(x), layer(x), any()}, 1);
      case 3: return half < 3 ? x : b_.slice(x, 1, half * m_.pick(0, 1), half);
      case 4: {
        const Value second = b_.slice(x, 1, half, channels(x) - half);
        return b_.concat({b_.slice(x, 1, 0, half), second, layer(second)}, 1);
      }
      case 5: return m_.conv(x, channels(x), ir::Window(2, {3, 1, 1, 1, 1}), channels(x));
      case 6: return b_.add(x, layer(x, channels(x)));
      case 7: {
        // A dense block, whose concatenations are each a prefix of the next.
        ir::Values features{x};
        for (int i = 0; i < 2; ++i) features.push_back(layer(m_.relu(b_.concat(features, 1)), 8));
        return b_.concat(features, 1);
      }
      case 8: {
        const Value small = m_.conv(x, 16, {{1}, {3, 2, 1, 1, 1}});
        const Value large = m_.upsample(m_.pick(0, 1) == 0 ? small : m_.layer_norm(small, {1}), 1, 2);
        return m_.pick(0, 1) == 0 ? layer(large) : layer(b_.concat({large, any()}, 1));
      }
      default: return layer(x);
    }
  }

  Model& m_;
  ir::Builder& b_;
  ir::Values images_;
};

// Puts the launches in another order that their edges allow, since the CPU runs them one after another.
void reorder(Function& function, Model& random) {
  std::vector<Launch> waiting = std::exchange(function.launches, {});
  std::vector<int> positions(waiting.size(), -1);
  while (function.launches.size() < waiting.size()) {
    std::vector<size_t> ready;
    for (size_t i = 0; i < waiting.size(); ++i) {
      const auto is_placed = [&](int earlier) { return positions[earlier] >= 0; };
      if (positions[i] < 0 && std::ranges::all_of(waiting[i].after, is_placed)) ready.push_back(i);
    }
    const size_t next = random.pick(0, 1) == 0 ? ready.back() : ready[random.pick(0, std::ssize(ready) - 1)];
    positions[next] = static_cast<int>(function.launches.size());
    for (int& earlier : function.launches.emplace_back(waiting[next]).after) earlier = positions[earlier];
  }
}

using RandomNetworks = OnBackend;

TEST_P(RandomNetworks, GiveTheSameBitsInEveryOrderThatTheirEdgesAllow) {
  const char* wanted = std::getenv("INGOT_RANDOM_GRAPHS");
  const int count = wanted != nullptr ? std::stoi(wanted) : 8;
  options_.tune = false;
  int64_t placed = 0;
  int64_t side_by_side = 0;
  for (int i = 0; i < count && !HasFailure(); ++i) {
    const unsigned seed = 8 * i + static_cast<unsigned>(GetParam().precision);
    Model m(seed);
    NetworkGrower(m).grow(5);
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + to_string(m.graph));
    Plan plan;
    ASSERT_NO_THROW(plan = build(m));
    const NamedTensors inputs = m.sample({{"n", m.pick(1, 5)}, {"h", m.pick(2, 7)}});
    expect_match(m, plan, inputs);
    const NamedTensors chained = run_plan(plan, inputs);

    Function& function = plan.main();
    codegen::unchain(function);
    codegen::place_in_arena(function);
    ASSERT_NO_THROW(codegen::verify_memory(function));
    placed += std::ranges::count_if(function.buffers, [](const Buffer& buffer) { return buffer.inside.has_value(); });
    side_by_side += std::ssize(function.launches) - codegen::critical_path(function);
    for (int order = 0; order < 3; ++order) {
      LoadedPlan engine(plan);
      for (int run = 0; run < 3; ++run) {
        const NamedTensors outputs = engine.run(inputs);
        for (size_t k = 0; k < outputs.size(); ++k)
          ASSERT_TRUE(outputs[k].tensor.bytes().text() == chained[k].tensor.bytes().text());
      }
      reorder(function, m);
    }
  }
  EXPECT_GT(placed, count);
  EXPECT_GT(side_by_side, count);
}

INSTANTIATE_TEST_SUITE_P(, RandomNetworks,
                         testing::Values(Setting{"CpuFp32"}, Setting{"CpuFp16", Precision::fp16}, Setting{"GpuFp32"},
                                         Setting{"GpuFp16", Precision::fp16}, Setting{"GpuTf32", Precision::tf32},
                                         Setting{"GpuBf16WithoutWgmma", Precision::bf16, false}),
                         name_of_setting);

}  // namespace
}  // namespace ingot::test
