#include "compiler/interpreter/slabs.h"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/test_support.h"

namespace ingot::ir {
namespace {

class Slabs : public ::testing::Test {
 protected:
  Value ramp(const Dims& dims) {
    std::vector<double> values(element_count(dims));
    std::iota(values.begin(), values.end(), 1);
    return b_.constant(make_tensor(DType::f32, dims, values));
  }

  // Checks that they make up the value.
  std::vector<Slab> cut(Value x, int64_t most_elements) const {
    const Tensor expected = evaluate_constant(graph_, x);
    std::vector<double> found(expected.count());
    std::vector<Slab> slabs;
    evaluate_in_slabs(graph_, x, most_elements, [&](const Slab& slab) {
      slabs.push_back(slab);
      slab.for_each_run(expected.dims(), [&](int64_t from, int64_t to, int64_t count) {
        for (int64_t i = 0; i < count; ++i) found.at(to + i) += slab.elements.double_at(from + i);
      });
    });
    EXPECT_EQ(found, elements_of(expected)) << to_string(graph_);
    return slabs;
  }

  int below(int64_t limit) { return static_cast<int>(random_() % limit); }

  Value random_step(Value x) {
    const Shape shape = b_.shape(x);
    const int axis = below(3);
    const int64_t extent = shape[axis].value();
    const int start = below(extent);
    switch (below(9)) {
      case 0: return b_.transpose(x, {axis, (axis + 2) % 3, (axis + 1) % 3});
      case 1: return b_.reshape(x, {shape[2], shape[0], shape[1]});
      case 2: return b_.slice(x, axis, start, extent - start);
      case 3: return b_.slice(x, axis, extent - 1, (extent + 1) / 2, -2);
      case 4: return b_.pad(x, axis, below(4), below(4), -1.0);
      case 5: return b_.concat({x, b_.slice(x, axis, 0, start), b_.map(MapOp::neg, {x})}, axis);
      case 6: return b_.add(x, b_.slice(x, axis, extent - 1, extent, -1));
      case 7: return b_.sub(x, b_.reduce(ReduceOp::max, x, {axis}));
      default: return b_.mul(x, ramp({shape[2].value()}));
    }
  }

  Graph graph_;
  Builder b_{graph_};
  std::mt19937 random_{7};
};

TEST_F(Slabs, MakeUpWhatTheInterpreterGives) {
  int were_cut = 0;
  for (int round = 0; round < 400; ++round) {
    graph_ = {};
    Value x = ramp({1 + below(6), 1 + below(6), 1 + below(6)});
    for (int steps = below(6); steps > 0; --steps) x = random_step(x);
    if (cut(x, 1 + below(20)).size() > 1) ++were_cut;
  }
  EXPECT_GT(were_cut, 200);
}

TEST_F(Slabs, FollowTheRowsOfTheConstant) {
  const Value scaled = b_.mul(ramp({32, 16}), ramp({16}));
  for (const int axis : {0, 1}) {
    const std::vector<Slab> slabs = cut(b_.transpose(scaled, {axis, 1 - axis}), 64);
    ASSERT_EQ(slabs.size(), 8);
    EXPECT_EQ(slabs[0].axis, axis);
  }
}

TEST_F(Slabs, AreOneIfEachWouldNeedAllOfAnOperand) {
  const Value negated = b_.map(MapOp::neg, {ramp({64})});
  EXPECT_EQ(cut(b_.view(negated, {64}, {mod(coordinate(0, 64) * 27, 64)}), 8).size(), 1);
}

}  // namespace
}  // namespace ingot::ir
