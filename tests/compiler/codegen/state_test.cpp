// State against the interpreter, which takes it as inputs and gives it back as outputs.
#include <algorithm>
#include <cstdlib>

#include "base/calls.h"
#include "compiler/codegen/fusion.h"
#include "compiler/codegen/harness.h"
#include "compiler/codegen/place_concats.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/axes.h"
#include "compiler/ir/functions.h"
#include "compiler/pipeline.h"
#include "runtime/run_plan.h"
#include "support/errors.h"

namespace ingot::test {
namespace {

using ir::MapOp;
using ir::Value;

Value add_state(Model& m, const std::string& name, const Dims& dims, DType dtype = DType::f32, bool zeros = false) {
  m.graph.state.push_back({name, dtype, dims, zeros ? std::nullopt : std::optional(m.random(dtype, dims))});
  const Shape shape(dims.begin(), dims.end());
  return m.graph.inputs.emplace_back(m.b.add_node(ir::Input{.name = name, .state = true}, {}, dtype, shape));
}

void set_next(Model& m, const std::string& name, Value next) { m.graph.outputs.push_back({name, next, true}); }

// `x` with `updates` at `indices` along an axis, spelled as the exporter does.
Value put(Model& m, Value x, int axis, Value indices, Value updates, ir::Scatter scatter = {}) {
  std::vector<int> order = ir::axes_between(0, m.b.rank(x));
  std::swap(order[0], order[axis]);
  const auto in_lines = [&](Value t) {
    const Shape shape = m.b.shape(m.b.transpose(t, order));
    return m.b.reshape(m.b.transpose(t, order), {1, shape[0], product(std::span(shape).subspan(1))});
  };
  const Value checked = m.b.checked_index(m.b.reshape(indices, {1, m.b.shape(indices)[0]}), m.b.shape(x), axis);
  const Value lines = m.b.scatter(in_lines(x), checked, in_lines(updates), scatter);
  return m.b.transpose(m.b.reshape(lines, m.b.shape(m.b.transpose(x, order))), order);
}

Value put_slice(Model& m, Value x, int axis, int64_t start, Value updates) {
  const Expr count = m.b.shape(updates)[axis];
  return put(m, x, axis, m.b.index({count}, start + ir::coordinate(0, count)), updates);
}

// Each part of a bundle counts as a launch.
int64_t count_launches(const Function& function, std::string_view kind) {
  int64_t count = 0;
  for (const Launch& launch : function.launches) {
    for (size_t at = launch.label.find(kind); at != std::string::npos; at = launch.label.find(kind, at + 1)) ++count;
  }
  return count;
}

class Stateful : public OnBackend {
 protected:
  // The ports of the model come before its state. Each call gets inputs of its own.
  void check_calls(Model& m, const Plan& plan, const std::vector<SymbolValues>& sizes) const {
    NamedTensors state;
    for (const ir::StateVariable& one : m.graph.state)
      state.push_back({one.name, one.initial.value_or(Tensor(one.dtype, one.dims))});
    LoadedPlan loaded(plan);
    for (const SymbolValues& own : sizes) {
      NamedTensors inputs = m.sample(own);
      const NamedTensors got = loaded.run(inputs);
      inputs.insert(inputs.end(), state.begin(), state.end());
      const NamedTensors expected = interpret(m.graph, inputs);
      for (const auto& [name, tensor] : got) expect_same(name, tensor, *find_tensor(expected, name));
      for (auto& [name, tensor] : state) {
        if (const Tensor* next = find_tensor(expected, name)) tensor = *next;
      }
    }
  }
};

// A cache [4, 2, 40, 32] of which `batch` rows take `length` new keys, with attention over it.
void attend_to_cache(Model& m, const Expr& batch, const Expr& length) {
  const Value x = m.input({batch, length, 64});
  const Value cache = add_state(m, "cache", {4, 2, 40, 32}, DType::f32, /*zeros=*/true);
  const Value used = add_state(m, "used", {}, DType::i64, /*zeros=*/true);
  const Value positions = m.b.add(used, m.b.index({length}, ir::coordinate(0, length)));
  const Value rows = put(m, m.b.slice(cache, 0, 0, batch), 2, positions, m.split_heads(m.linear(x, 64), 2));
  const Value next = put_slice(m, cache, 0, 0, rows);
  const Value keys = m.b.slice(next, 0, 0, batch);
  m.output(m.b.attention(m.split_heads(m.linear(x, 64), 2), keys, keys, std::nullopt, {.scale = 0.1}));
  set_next(m, "cache", next);
  set_next(m, "used", m.b.add(used, m.b.index({}, length)));
}

TEST_P(Stateful, ACacheTakesOnlyItsNewElements) {
  Model m;
  const Expr batch = m.dimension("b", 1, 2, 4);
  attend_to_cache(m, batch, m.dimension("s", 1, 3, 8));
  const Plan plan = build(m);
  check_calls(m, plan, {{}, {{"b", 4}, {"s", 1}}, {{"b", 1}, {"s", 8}}, {{"b", 4}, {"s", 2}}});
  EXPECT_EQ(count_launches(plan.main(), "update [1,s,64*b]"), 1);
  EXPECT_EQ(count_launches(plan.main(), "update"), 2);
  EXPECT_EQ(count_launches(plan.main(), "scatter"), 0);
}

TEST_P(Stateful, WritingPastTheEndIsAnError) {
  Model m;
  attend_to_cache(m, 1, 16);
  LoadedPlan loaded(build(m));
  loaded.run(m.sample());
  loaded.run(m.sample());
  EXPECT_ERROR(loaded.run(m.sample()), "an index is out of range for axis 2");
}

TEST_P(Stateful, ARunningSumIsNotRounded) {
  Model m;
  const Value y = m.linear(m.input({1, 64}), 64);
  const Value total = add_state(m, "total", {1, 64}, DType::f32, /*zeros=*/true);
  m.graph.state[0].initial = Tensor::from_doubles(DType::f32, {1, 64}, std::vector<double>(64, 1e6));
  const Value next = m.b.add(total, y);
  m.output(m.b.sub(total, m.b.scalar_like(total, 1e6)));
  m.output(m.b.reduce(ir::ReduceOp::max, m.b.sub(next, m.b.scalar_like(total, 1e6)), {1}));
  set_next(m, "total", next);
  LoadedPlan loaded(build(m));
  const NamedTensors inputs = m.sample();
  loaded.run(inputs);
  const Tensor once = loaded.run(inputs)[0].tensor;
  const Tensor twice = loaded.run(inputs)[0].tensor;
  EXPECT_GT(std::abs(once.double_at(0)) + std::abs(once.double_at(1)) + std::abs(once.double_at(2)), 0.3);
  for (int64_t i = 0; i < 64; ++i) EXPECT_NEAR(twice.double_at(i), 2 * once.double_at(i), 0.13);
}

TEST_P(Stateful, RepeatedIndicesLeaveTheLastUpdateOrTheSumOfAll) {
  Model m;
  const Expr count = m.dimension("n", 1, 50, 20000);
  const Value indices = m.input({count}, DType::i64, 9);
  const Value updates = m.input({count, 3});
  const Value next = put(m, add_state(m, "table", {9, 3}), 0, indices, updates);
  m.output(next);
  set_next(m, "table", next);
  set_next(m, "sums", put(m, add_state(m, "sums", {9, 3}), 0, indices, updates, {ir::ReduceOp::sum}));
  const Plan plan = build(m);
  check_calls(m, plan, {{}, {{"n", 2}}});
  EXPECT_EQ(count_launches(plan.main(), "update [1,n,3]"), 2);
}

TEST_P(Stateful, FunctionsShareTheStateAndOneCopyOfEachWeight) {
  // The first is the source of the weights, which the second takes over.
  Model fill;
  Model step;
  attend_to_cache(fill, 2, fill.dimension("s", 2, 5, 8));
  attend_to_cache(step, 2, 1);
  auto source = fill.graph.nodes.begin();
  const auto is_weight = [](const ir::Node& node) { return node.is<ir::Constant>() && node.rank() > 0; };
  for (ir::Node& node : step.graph.nodes) {
    if (is_weight(node)) node.op = (source = std::find_if(source + 1, fill.graph.nodes.end(), is_weight))->op;
  }
  Model both;
  ir::add_function(both.graph, {"fill", fill.graph});
  ir::add_function(both.graph, {"step", step.graph});
  const Plan plan = build(both);
  EXPECT_EQ(plan.weight_data.size(), build(fill).weight_data.size());

  const std::vector<Call> calls{{"fill", fill.sample()}, {"step", step.sample()}, {"step", step.sample()}};
  const std::vector<Call> got = split_calls(run_plan(plan, join_calls(calls)), "the results");
  NamedTensors state{{"cache", Tensor(DType::f32, {4, 2, 40, 32})}, {"used", Tensor(DType::i64, {})}};
  for (size_t i = 0; i < calls.size(); ++i) {
    state.push_back(calls[i].tensors[0]);
    const NamedTensors expected = interpret((i == 0 ? fill : step).graph, state);
    expect_same(calls[i].function, got[i].tensors.at(0).tensor, expected[0].tensor);
    state = {expected[1], expected[2]};
  }
}

TEST_P(Stateful, MayBeEmptyUnchangedOrTakeNoUpdates) {
  Model m;
  const Expr count = m.dimension("n", 0, 2, 3);
  const Value indices = m.input({count}, DType::i64, 5);
  const Value updates = m.input({count, 2});
  const Value none = add_state(m, "none", {0, 2});
  const Value same = add_state(m, "same", {5, 2});
  const Value next = put(m, add_state(m, "table", {5, 2}), 0, indices, updates);
  const Value nothing = m.b.slice(same, 0, 0, 0);
  m.output(m.b.add(next, same));
  set_next(m, "none", m.b.add(none, nothing));
  set_next(m, "same", same);
  set_next(m, "table", put(m, next, 0, m.b.slice(indices, 0, 0, 0), nothing));
  check_calls(m, build(m), {{}, {{"n", 0}}, {{"n", 3}}});
}

TEST_P(Stateful, GoesThroughALoop) {
  Model m;
  const Value x = m.input({4});
  const Value old = add_state(m, "h", {4});
  const Value next = m.b.loop(3, std::nullopt, {old}, [&](const Expr& /*counter*/, const ir::Values& carried) {
    return ir::Iteration{{m.b.map(MapOp::tanh, {m.b.add(m.b.add(carried[0], x), old)})}};
  })[0];
  m.output(m.b.add(next, old));
  set_next(m, "h", next);
  check_calls(m, build(m), {{}, {}, {}});
}

// Writes to slices and by index, in nests, among reads of every version of three tensors.
class StateProgram {
 public:
  explicit StateProgram(Model& m) : m_(m), indices_(m.input({3}, DType::i64, 4)), pool_{m.input({6, 8})} {
    for (const char* name : {"a", "b", "c"}) pool_.push_back(current_.emplace_back(add_state(m, name, {6, 8})));
  }

  void grow() {
    for (int step = 0; step < 8; ++step) {
      Value& state = current_[m_.pick(0, 2)];
      pool_.push_back(m_.pick(0, 2) == 0 ? read() : state = write(state, 0));
    }
    m_.output(read());
    m_.output(any());
    for (size_t i = 0; i < current_.size(); ++i) set_next(m_, m_.graph.state[i].name, current_[i]);
  }

 private:
  Value any() { return pool_[m_.pick(0, std::ssize(pool_) - 1)]; }

  Value read() {
    ir::Builder& b = m_.b;
    const Value x = any();
    switch (m_.pick(0, 4)) {
      case 0: return b.add(x, any());
      case 1: return b.slice(x, 0, 5, 6, -1);
      case 2: return b.sub(x, b.reduce(ir::ReduceOp::max, any(), {1}));
      case 3: return b.concat({b.slice(x, 1, 2, 6), b.slice(any(), 1, 0, 2)}, 1);
      default: return b.map(MapOp::tanh, {x});
    }
  }

  Value of_shape(const Shape& shape) { return m_.b.slice(m_.b.slice(read(), 0, 0, shape[0]), 1, 0, shape[1]); }

  Value write(Value x, int depth) {
    Shape shape = m_.b.shape(x);
    const int axis = static_cast<int>(m_.pick(0, 1));
    const int64_t kind = m_.pick(0, 4);
    if (kind == 0 || shape[axis].value() < 4)
      return m_.b.add(x, m_.pick(0, 1) == 0 ? m_.b.scalar_like(x, 1) : of_shape(shape));
    if (kind == 1) {
      shape[axis] = 3;
      return put(m_, x, axis, indices_, of_shape(shape),
                 {m_.pick(0, 1) == 0 ? std::optional(ir::ReduceOp::sum) : std::nullopt});
    }
    const int64_t start = m_.pick(0, 2);
    shape[axis] = shape[axis] - 2;
    // Sometimes the slice goes back to another place than it came from.
    const Value slice = m_.b.slice(x, axis, kind == 2 ? m_.pick(0, 2) : start, shape[axis]);
    return put_slice(m_, x, axis, start, depth < 2 ? write(slice, depth + 1) : of_shape(shape));
  }

  Model& m_;
  Value indices_;
  ir::Values pool_;
  ir::Values current_;
};

TEST_P(Stateful, RandomProgramsAgreeWithTheInterpreter) {
  const char* wanted = std::getenv("INGOT_RANDOM_GRAPHS");
  options_.tune = false;
  for (int i = 0; i < (wanted != nullptr ? std::stoi(wanted) : 8) && !HasFailure(); ++i) {
    const unsigned seed = 4 * i + static_cast<unsigned>(GetParam().precision);
    Model m(seed);
    StateProgram(m).grow();
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + to_string(m.graph));
    check_calls(m, build(m), {{}, {}, {}});
  }
}

// Without kernels to compile, many more programs fit in the time.
TEST(RandomStatePrograms, ReadNoValueAfterItIsOverwritten) {
  const passes::Formats formats{parse_target("cpu"), Precision::fp32};
  for (unsigned seed = 1000; seed < 1200 && !HasFailure(); ++seed) {
    Model m(seed);
    StateProgram(m).grow();
    SCOPED_TRACE("seed " + std::to_string(seed));
    const ir::Graph lowered = codegen::place_concats(run_passes(m.graph, formats), formats);
    verify(lowered, codegen::fuse(lowered));
    NamedTensors inputs = m.sample();
    for (const ir::StateVariable& one : m.graph.state) inputs.push_back({one.name, m.random(one.dtype, one.dims)});
    const NamedTensors got = interpret(lowered, inputs);
    for (const auto& [name, tensor] : interpret(m.graph, inputs)) {
      EXPECT_TRUE(find_tensor(got, name)->bytes().text() == tensor.bytes().text()) << name;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Stateful, testing::ValuesIn(all_settings()), name_of_setting);

Plan compiled_for_hopper(const Model& m, Precision precision) {
  Reporter silent;
  return compile(m.graph, {.target = parse_target("sm90"), .precision = precision}, silent);
}

TEST(StateTypes, AreNarrowIfAttentionReadsGatheredRows) {
  Model m;
  attend_to_cache(m, 1, 1);
  const Value row = m.b.cast(m.input({1}), DType::i64);
  const Value keys =
      m.b.gather(m.graph.outputs[1].value, {m.b.reshape(row, {1, 1, 1, 1})},
                 {{0}, {0, ir::coordinate(1, 2), ir::coordinate(2, 40), ir::coordinate(3, 32)}}, {1, 2, 40, 32});
  const Value queries = m.split_heads(m.linear(m.input({1, 1, 64}), 64), 2);
  m.output(m.b.attention(queries, keys, keys, std::nullopt, {.scale = 0.1}));
  EXPECT_EQ(compiled_for_hopper(m, Precision::bf16).state[0].dtype, DType::bf16);
  m.output(keys);
  EXPECT_EQ(compiled_for_hopper(m, Precision::bf16).state[0].dtype, DType::f32);
}

TEST(StateTypes, AreNarrowOnlyIfEveryReaderRoundsThem) {
  Model m;
  attend_to_cache(m, 1, 1);
  EXPECT_EQ(compiled_for_hopper(m, Precision::bf16).state[0].dtype, DType::bf16);
  m.output(m.b.slice(m.graph.outputs[1].value, 2, 0, 1));
  EXPECT_EQ(compiled_for_hopper(m, Precision::bf16).state[0].dtype, DType::f32);
}

}  // namespace
}  // namespace ingot::test
