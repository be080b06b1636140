// Seeded random graphs against the interpreter. INGOT_RANDOM_GRAPHS sets how many.
#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "compiler/codegen/harness.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/pipeline.h"
#include "support/ir_text.h"

namespace ingot::test {
namespace {

using ir::MapOp;
using ir::Value;

class Grower {
 public:
  explicit Grower(Model& model) : m_(model), b_(model.b) {
    constexpr std::array<int64_t, 10> kSizes{1, 2, 3, 5, 8, 8, 12, 16, 24, 33};
    Shape shape(m_.pick(1, 4));
    for (Expr& extent : shape) extent = kSizes.at(m_.pick(0, 9));
    if (m_.pick(0, 3) == 0) shape[0] = m_.dimension("n", 1, 3, 9);
    values_.push_back(m_.input(shape));
  }

  void grow(int steps) {
    for (int step = 0; step < steps; ++step) {
      const Value x = m_.pick(0, 4) > 0 ? values_.back() : any();
      const Value y = next(x);
      if (product(b_.shape(y)).highest() <= 200000) values_.push_back(y);
    }
    m_.output(values_.back());
    m_.output(any());
  }

 private:
  Value any() { return values_[m_.pick(0, std::ssize(values_) - 1)]; }

  // Something that broadcasts to x: an earlier value, new weights or a new input.
  Value partner(Value x) {
    Shape shape = b_.shape(x);
    for (int attempt = 0; attempt < 4; ++attempt) {
      if (const Value other = any(); other != x && b_.shape(other) == shape) return other;
    }
    Dims dims;
    for (Expr& extent : shape) {
      if (!extent.is_constant() || m_.pick(0, 2) == 0) extent = 1;
      dims.push_back(extent.value());
    }
    return m_.pick(0, 1) == 0 ? m_.weights(dims) : m_.input(shape);
  }

  Value shuffle(Value x) {
    std::vector<int> order(b_.rank(x));
    std::iota(order.begin(), order.end(), 0);
    for (int i = b_.rank(x) - 1; i > 0; --i) std::swap(order[i], order[m_.pick(0, i)]);
    return b_.transpose(x, order);
  }

  Value regroup(Value x, int axis) {
    Shape shape = b_.shape(x);
    const int64_t factor = m_.pick(2, 4);
    if (shape.size() < 5 && provably_multiple(shape[axis], factor)) {
      shape[axis] = floordiv(shape[axis], factor);
      shape.insert(shape.begin() + axis + m_.pick(0, 1), factor);
    } else if (axis > 0) {
      shape[axis - 1] = shape[axis - 1] * shape[axis];
      shape.erase(shape.begin() + axis);
    }
    return b_.reshape(x, shape);
  }

  Value slice(Value x, int axis) {
    const int64_t extent = b_.shape(x)[axis].lowest();
    const int64_t step = m_.pick(1, 3);
    const int64_t start = m_.pick(0, (extent - 1) / 2);
    const int64_t count = (extent - 1 - start) / step + 1;
    return m_.pick(0, 2) > 0 ? b_.slice(x, axis, start, count, step)
                             : b_.slice(x, axis, extent - 1 - start, count, -step);
  }

  Value gather(Value x, int axis) {
    Shape shape = b_.shape(x);
    Shape index_shape(shape.size(), 1);
    const auto limit = static_cast<double>(shape[axis].lowest());
    shape[axis] = index_shape[axis] = 4 * m_.pick(1, 4);
    std::vector<Expr> source = ir::coordinates(shape);
    source[axis] = 0;
    return b_.gather(x, {m_.input(index_shape, DType::i32, limit)}, {{axis}, source}, shape);
  }

  // Along the first axis. There may be enough updates for them to be sorted.
  Value scatter(Value x) {
    const Shape shape = b_.shape(x);
    const Expr width = product(std::span(shape).subspan(1));
    const int64_t count = m_.pick(1, 24);
    const Value indices = m_.input({1, count}, DType::i32, static_cast<double>(shape[0].lowest()));
    const auto op = std::array<std::optional<ir::ReduceOp>, 3>{std::nullopt, ir::ReduceOp::sum, ir::ReduceOp::max}.at(
        m_.pick(0, 2));
    const Value updates = b_.broadcast(m_.input({1, count, width.is_constant() ? width : 1}), {1, count, width});
    return b_.reshape(b_.scatter(b_.reshape(x, {1, shape[0], width}), indices, updates, {op}), shape);
  }

  // The sorted values don't depend on how rounding breaks a near tie, as their positions would.
  Value sort(Value x) {
    Shape shape = b_.shape(x);
    const Expr rows = product(std::span(shape).first(shape.size() - 1));
    const Value keys = b_.reshape(x, {rows, shape.back()});
    if (m_.pick(0, 1) == 0) shape.back() = m_.pick(1, shape.back().lowest());
    const Value order = b_.sort(keys, shape.back(), m_.pick(0, 1) == 0);
    return b_.reshape(b_.gather(keys, {order}, {{1}, {ir::coordinate(0, rows), 0}}, b_.shape(order)), shape);
  }

  Value branch(Value x) {
    const Value other = partner(x);
    return b_.branch(
        m_.input({}, DType::boolean, 2), [&] { return ir::Values{b_.add(x, other)}; },
        [&] { return ir::Values{m_.relu(x)}; })[0];
  }

  Value loop(Value x) {
    const Value other = partner(x);
    return b_.loop(m_.pick(0, 3), std::nullopt, {x}, [&](const Expr& /*counter*/, const ir::Values& y) {
      return ir::Iteration{{b_.add(b_.map(MapOp::tanh, {y[0]}), other)}};
    })[0];
  }

  Value convolve(Value x) {
    const Shape shape = b_.shape(x);
    if (shape.size() < 3 || shape.size() > 4 || !shape[1].is_constant()) return x;
    ir::Window window(shape.size() - 2);
    for (ir::WindowAxis& axis : window) {
      const int64_t size = m_.pick(1, 3);
      axis = {size, m_.pick(1, 2), 1, size / 2, m_.pick((size - 1) / 2, 1)};
    }
    const int64_t groups = m_.pick(0, 2) == 0 ? shape[1].value() : 1;
    return m_.conv(x, groups > 1 ? groups : 4 * m_.pick(1, 6), window, groups);
  }

  Value next(Value x) {
    const auto axis = static_cast<int>(m_.pick(0, b_.rank(x) - 1));
    const Shape shape = b_.shape(x);
    switch (m_.pick(0, 19)) {
      case 0: return b_.map(std::array{MapOp::tanh, MapOp::erf, MapOp::sigmoid, MapOp::abs}.at(m_.pick(0, 3)), {x});
      case 1: return b_.add(x, partner(x));
      case 2: return b_.map(m_.pick(0, 1) == 0 ? MapOp::mul : MapOp::max, {partner(x), x});
      case 3:
      case 4: return shuffle(x);
      case 5: return regroup(x, axis);
      case 6: return slice(x, axis);
      case 7: {
        const int64_t before = std::array{0, 1, 8}.at(m_.pick(0, 2));
        return b_.pad(x, axis, before, m_.pick(0, 3), static_cast<double>(m_.pick(0, 1)));
      }
      case 8: return b_.concat({x, b_.broadcast(partner(x), shape)}, axis);
      case 9: return gather(x, axis);
      case 10: return b_.reduce(ir::ReduceOp::max, x, {axis});
      case 11: return b_.add(x, b_.softmax(x, {axis}));
      case 12: return convolve(x);
      case 13: return b_.scan(m_.pick(0, 1) == 0 ? ir::ReduceOp::sum : ir::ReduceOp::min, x, axis);
      case 14: return scatter(x);
      case 15: return sort(x);
      case 16: return branch(x);
      case 17: return loop(x);
      default: return shape.size() > 1 && shape.back().is_constant() ? m_.linear(x, 2 * m_.pick(4, 20)) : x;
    }
  }

  Model& m_;
  ir::Builder& b_;
  std::vector<Value> values_;
};

// Appends the constants whose elements the text leaves out, in the order in which it has them.
void collect_weights(const ir::Graph& graph, std::vector<Tensor>& weights) {
  for (const ir::Node& node : graph.nodes) {
    if (const auto* constant = node.as<ir::Constant>(); constant != nullptr && constant->value.count() != 1) {
      weights.push_back(constant->value);
    }
    if (const auto* branch = node.as<ir::If>()) {
      for (const ir::Subgraph& body : branch->branches) collect_weights(*body, weights);
    }
    if (const auto* loop = node.as<ir::Loop>()) collect_weights(*loop->body, weights);
  }
}

void expect_round_trip(const ir::Graph& graph, const NamedTensors& inputs) {
  const std::string text = to_string(graph);
  std::vector<Tensor> weights;
  collect_weights(graph, weights);
  size_t next = 0;
  const ir::Graph parsed = parse_graph(text, {.elements = [&](DType, const Dims&) { return weights.at(next++); }});
  verify(parsed);
  EXPECT_EQ(to_string(parsed), text);
  const NamedTensors results = interpret(parsed, inputs);
  for (size_t i = 0; const auto& [name, expected] : interpret(graph, inputs)) {
    EXPECT_TRUE(results.at(i++).tensor.bytes().text() == expected.bytes().text()) << name << " differs in\n" << text;
  }
}

TEST(RandomGraphText, ReadsBackBeforeAndAfterThePasses) {
  const passes::Formats formats{parse_target("cpu"), Precision::fp16};
  for (unsigned seed = 0; seed < 60 && !HasFailure(); ++seed) {
    Model m(seed);
    Grower(m).grow(6);
    const NamedTensors inputs = m.sample();
    expect_round_trip(m.graph, inputs);
    if (std::ranges::none_of(m.graph.nodes, ir::needs_host)) expect_round_trip(run_passes(m.graph, formats), inputs);
  }
}

using RandomGraphs = OnBackend;

TEST_P(RandomGraphs, AgreeWithTheInterpreter) {
  const char* wanted = std::getenv("INGOT_RANDOM_GRAPHS");
  const int count = wanted != nullptr ? std::stoi(wanted) : 40;
  options_.tune = false;
  for (int i = 0; i < count && !HasFailure(); ++i) {
    const unsigned seed = 4 * i + static_cast<unsigned>(GetParam().precision);
    Model m(seed);
    Grower(m).grow(10);
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + to_string(m.graph));
    Plan plan;
    ASSERT_NO_THROW(plan = build(m));
    expect_match(m, plan, m.sample());
    if (!m.graph.dimensions.empty()) expect_match(m, plan, m.sample({{"n", m.pick(1, 9)}}));
  }
}

INSTANTIATE_TEST_SUITE_P(, RandomGraphs,
                         testing::Values(Setting{"CpuFp32"}, Setting{"CpuFp16", Precision::fp16}, Setting{"GpuFp32"},
                                         Setting{"GpuFp16", Precision::fp16}),
                         name_of_setting);

}  // namespace
}  // namespace ingot::test
