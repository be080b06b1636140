// int8 and fp8, and the precisions that single nodes are pinned to.
#include <gmock/gmock.h>

#include <cmath>

#include "base/format.h"
#include "compiler/codegen/harness.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/passes/quantize.h"
#include "runtime/run_plan.h"
#include "support/errors.h"

namespace ingot::test {
namespace {

using ir::MapOp;
using ir::QuantType;
using ir::Value;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

constexpr ir::WindowAxis kThree{.size = 3, .pad_before = 1, .pad_after = 1};

class Calibrated : public Model {
 public:
  // Starts a node of the model, and returns its origin.
  int next_node() {
    const auto origin = static_cast<int>(graph.origins.size());
    graph.origins.push_back({strformat("node{}", origin)});
    b.set_origins({origin});
    return origin;
  }

  // Gives the next layer's data a range, which a normal value exceeds now and then.
  Value ranged(Value x, float range = 3.5) {
    graph.tensors.push_back({strformat("t{}", x), x});
    choices.ranges[graph.tensors.back().name].peak = range;
    next_node();
    return x;
  }

  // Weights of one magnitude have nearly exact sums in the few bits of Hopper's fp8 accumulators. With other weights,
  // the dropped bits would tip roundings in the next layer, each by a whole quantisation step.
  Value conv_of_signs(Value x, int64_t channels, const ir::WindowAxis& axis = {}) {
    const int64_t inputs = b.shape(x)[1].value();
    const Value normal = weights({channels, inputs, axis.size, axis.size});
    const Value signs = b.div(normal, b.map(MapOp::abs, {normal}));
    const Value kernel = b.mul(signs, b.scalar_like(x, 1 / std::sqrt(inputs * axis.size * axis.size)));
    return b.add(b.conv(x, kernel, {{axis, axis}}), weights({channels, 1, 1}, 0.3));
  }

  Value bottleneck(Value x) {
    Value y = relu(b.mul(conv_of_signs(ranged(x), 64), weights({64, 1, 1})));
    y = relu(conv_of_signs(ranged(y), 64, kThree));
    return relu(b.add(conv_of_signs(ranged(y), b.shape(x)[1].value()), x));
  }

  Value max_pool(Value x) {
    const Value cells = b.windows(x, {{3, 2, 1, 1, 1}, {3, 2, 1, 1, 1}}, -INFINITY);
    const Shape shape = b.shape(cells);
    return b.reshape(b.reduce(ir::ReduceOp::max, cells, {4, 5}), {shape.begin(), shape.begin() + 4});
  }

  PrecisionChoices choices;
};

class Quantized : public OnBackend {
 protected:
  // Compares with the interpreter, which multiplies the dequantised operands as floats.
  void check_rounded(Calibrated& m, const std::vector<SymbolValues>& sizes = {{}}) {
    options_.choices = m.choices;
    const Plan plan = build(m);
    const Target& target = options_.target;
    for (const Layer& layer : layers_of(m.graph, target, options_.precision, m.choices)) {
      EXPECT_EQ(layer.precision, options_.precision);
    }
    m.graph = passes::quantize(m.graph, {target, options_.precision}, m.choices.ranges);
    for (const SymbolValues& size : sizes) expect_match(m, plan, m.sample(size));
  }
};

TEST_P(Quantized, LinearLayersOfManyShapes) {
  Calibrated m;
  for (const auto [rows, depth, columns] : {std::array{300, 144, 200}, {33, 32, 130}, {1, 512, 520}, {70, 64, 67}}) {
    m.output(m.linear(m.ranged(m.input({rows, depth})), columns));
  }
  check_rounded(m);
}

// Products of one sign add up to far more than any of them, which shows an accumulator that drops low bits.
TEST_P(Quantized, ALongSumKeepsItsLowBits) {
  Calibrated m;
  const Value x = m.ranged(m.b.map(MapOp::abs, {m.input({64, 16384})}));
  m.output(m.b.matmul(x, m.b.map(MapOp::abs, {m.weights({16384, 64}, 0.01)})));
  check_rounded(m);
}

// The tuner fails unless all the tilings agree. Some use split-K, and the others use fp8 promotion.
TEST_P(Quantized, EveryTilingOfADeepProduct) {
  Calibrated m;
  m.output(m.linear(m.ranged(m.input({100, 2320})), 200));
  options_.most_candidates = 100;
  check_rounded(m);
}

TEST_P(Quantized, ConvolutionsOfEveryKind) {
  Calibrated m;
  const Value x = m.ranged(m.input({2, 64, 13, 11}));
  m.output(m.conv(x, 96, {kThree, kThree}));
  m.output(m.conv(x, 40, {{3, 2, 1, 1, 0}, {3, 2, 2, 2, 2}}));
  m.output(m.conv(x, 64, {kThree, kThree}, 2));
  m.output(m.conv(m.ranged(m.relu(m.input({1, 32, 20, 20}))), 32, {kThree, kThree}));
  m.output(m.conv(m.ranged(m.relu(m.input({1, 160, 50}))), 48, {kThree}));
  check_rounded(m);
}

TEST_P(Quantized, AResidualBlockAfterAPoolingAtAnyBatch) {
  Calibrated m;
  const Expr batch = m.dimension("batch", 1, 2, 5);
  m.next_node();
  m.output(m.bottleneck(m.max_pool(m.relu(m.input({batch, 128, 12, 12})))));
  check_rounded(m, {{{"batch", 1}}, {{"batch", 5}}});
}

TEST_P(Quantized, SiblingsKeepTheirOwnScales) {
  Calibrated m;
  const Value x = m.ranged(m.input({2, 40, 128}));
  m.output(m.linear(x, 64));
  m.output(m.b.matmul(x, m.weights({128, 32}, 10)));
  check_rounded(m);
}

// Every quantised value, the ties between them, and values out of range are stored in bytes and read back by another
// kernel.
TEST_P(Quantized, RoundingIsExact) {
  std::vector<double> values{NAN, INFINITY, -INFINITY, 1e9, -1e9, 464, 0x1p-10, -0x1p-11};
  for (int byte = 0; byte < 256; ++byte) {
    const double next = ir::decode(QuantType::e4m3, byte + 1);
    const double number = ir::decode(QuantType::e4m3, byte);
    values.insert(values.end(),
                  {number, (number + next) / 2, (number + 3 * next) / 4, byte - 128.5, byte + 0.5, byte - 0.3});
  }
  const int64_t count = std::ssize(values);
  Model m;
  const Value x = m.input({count});
  for (const QuantType quant : {QuantType::int8, QuantType::uint8, QuantType::e4m3}) {
    for (const int64_t length : {count, count - 4, count - 2, count - 1}) {
      // The reduction's kernel stores the quantised values, and the concatenation's reads them.
      const Value pairs = m.b.broadcast(m.b.reshape(m.b.slice(x, 0, 0, length), {length, 1}), {length, 2});
      const Value same = m.b.reshape(m.b.reduce(ir::ReduceOp::max, pairs, {1}), {length});
      const Value quantized = m.b.map(ir::rounding_to(quant), {same});
      m.output(quantized);
      m.output(m.b.concat({quantized, quantized}, 0));
    }
  }
  const NamedTensors inputs{{"x0", Tensor::from_doubles(DType::f32, {count}, values)}};
  const NamedTensors expected = interpret(m.graph, inputs);
  options_.check_ranges = false;
  const NamedTensors got = run_plan(build(m), inputs);
  for (size_t output = 0; output < got.size(); ++output) {
    for (int64_t i = 0; i < got[output].tensor.count(); ++i) {
      ASSERT_THAT(got[output].tensor.double_at(i), testing::NanSensitiveDoubleEq(expected[output].tensor.double_at(i)))
          << "output " << output << ", element " << i;
    }
  }
}

TEST_P(Quantized, APinnedLayerHoldsWhatOverflowsFp16) {
  Calibrated m;
  const Value x = m.input({40, 64});
  m.choices.pinned[m.next_node()] = Precision::fp32;
  const Value large = m.b.mul(m.linear(x, 64), m.b.scalar_like(x, 1e7));
  m.choices.pinned[m.next_node()] = Precision::tf32;
  const Value small = m.b.mul(m.linear(large, 64), m.b.scalar_like(x, 1e-7));
  m.next_node();
  m.output(m.linear(small, 64));
  options_.choices = m.choices;
  check(m);
}

INSTANTIATE_TEST_SUITE_P(, Quantized,
                         testing::Values(Setting{"CpuInt8", Precision::int8}, Setting{"CpuFp8", Precision::fp8},
                                         Setting{"GpuInt8", Precision::int8}, Setting{"GpuFp8", Precision::fp8},
                                         Setting{"GpuInt8WithoutWgmma", Precision::int8, false},
                                         Setting{"GpuFp8WithoutWgmma", Precision::fp8, false}),
                         name_of_setting);

TEST(QuantTypes, E4m3HasTheValuesOfItsSpecification) {
  EXPECT_EQ(ir::decode(QuantType::e4m3, 0x7e), 448);
  EXPECT_EQ(ir::decode(QuantType::e4m3, 0x08), 0x1p-6F);
  EXPECT_EQ(ir::decode(QuantType::e4m3, 0x87), -0.875F * 0x1p-6F);
  EXPECT_EQ(ir::round_to(QuantType::e4m3, 17), 16);
  EXPECT_EQ(ir::round_to(QuantType::e4m3, 19), 20);
  EXPECT_EQ(ir::round_to(QuantType::e4m3, -1e6), -448);
  for (int byte = 0; byte < 255; ++byte)
    EXPECT_EQ(ir::encode(QuantType::e4m3, ir::decode(QuantType::e4m3, byte)), byte);
}

Plan plan_for(const Calibrated& m, std::string_view arch, Precision precision) {
  Reporter silent;
  return compile(m.graph, {.target = parse_target(arch), .precision = precision, .choices = m.choices, .tune = false},
                 silent);
}

std::vector<std::string> labels_of(const Plan& plan) {
  std::vector<std::string> labels;
  for (const Launch& launch : plan.main().launches) labels.push_back(launch.label);
  return labels;
}

TEST(QuantizedPlans, TensorsBetweenConvolutionsTakeAByteAndBlocksShareKernels) {
  Calibrated m;
  m.next_node();
  Value x = m.relu(m.input({1, 128, 8, 8}));
  for (int block = 0; block < 4; ++block) x = m.bottleneck(x);
  m.output(x);
  float range = 1;
  for (auto& entry : m.choices.ranges) entry.second.peak = ++range;
  const Plan plan = plan_for(m, "sm90", Precision::int8);
  const std::vector<std::string> labels = labels_of(plan);
  ASSERT_EQ(labels.size(), 13);
  EXPECT_THAT(std::span(labels).subspan(1), Each(HasSubstr("uint8 wgmma")));
  EXPECT_EQ(plan.main().launches[4].kernel, plan.main().launches[7].kernel);
  EXPECT_EQ(plan.main().launches[6].kernel, plan.main().launches[9].kernel);
  int64_t bytes = 0;
  for (const Buffer& buffer : plan.main().buffers) bytes += buffer.space == Space::arena ? buffer.size : 0;
  EXPECT_EQ(bytes, 4 * (128 + 64 + 64) * 8 * 8);
}

TEST(QuantizedPlans, ATransformerBlockTakesNoMoreKernelsThanInFp16) {
  Calibrated m;
  m.next_node();
  const Value x = m.ranged(m.layer_norm(m.input({2, 64, 128}), {2}));
  const auto heads = [&] { return m.split_heads(m.linear(x, 128), 2); };
  const Value mixed = m.merge_heads(m.b.attention(heads(), heads(), heads(), {}, {0.125}));
  const Value y = m.layer_norm(m.b.add(m.linear(m.ranged(mixed), 128), x), {2});
  m.output(m.b.add(m.linear(m.ranged(m.gelu(m.linear(m.ranged(y), 512))), 128), y));
  for (const char* arch : {"sm89", "sm90", "sm120"}) {
    EXPECT_THAT(labels_of(plan_for(m, arch, Precision::fp8)),
                ElementsAre(StartsWith("reduce"), StartsWith("gemm 128x384x128 e4m3"), StartsWith("attention"),
                            StartsWith("gemm 128x128x128 e4m3"), StartsWith("reduce"),
                            StartsWith("gemm 128x512x128 e4m3"), StartsWith("gemm 128x128x512 e4m3")));
  }
  EXPECT_THAT(labels_of(plan_for(m, "sm75", Precision::int8))[1], StartsWith("gemm 128x384x128 int8 mma"));
  EXPECT_ERROR(plan_for(m, "sm86", Precision::fp8), "sm86 has no fp8 tensor cores");
}

TEST(QuantizedPlans, ALayerStaysWideIfItIsPinnedThinOrHasNoRange) {
  Calibrated m;
  const Value x = m.ranged(m.input({64, 128}));
  m.output(m.linear(x, 128));
  m.choices.pinned[m.next_node()] = Precision::bf16;
  m.output(m.linear(x, 128));
  m.output(m.linear(m.ranged(m.input({64, 24})), 512));
  m.next_node();
  m.output(m.linear(m.input({64, 128}), 128));
  std::vector<Precision> precisions;
  for (const Layer& layer : layers_of(m.graph, parse_target("sm90"), Precision::int8, m.choices)) {
    precisions.push_back(layer.precision);
  }
  EXPECT_THAT(precisions, ElementsAre(Precision::int8, Precision::bf16, Precision::fp16, Precision::fp16));
  EXPECT_THAT(labels_of(plan_for(m, "sm90", Precision::int8)), testing::Contains(HasSubstr("int8")).Times(1));
}

}  // namespace
}  // namespace ingot::test
