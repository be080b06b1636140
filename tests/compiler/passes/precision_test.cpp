// The passes and analyses that decide how few bits a tensor can have.
#include "compiler/passes/masks.h"
#include "compiler/passes/pass_support.h"
#include "compiler/passes/quantize.h"

namespace ingot::test {
namespace {

// A linear layer whose data, %data, is the result of `op`.
ir::Graph linear_after(const std::string& op, const std::string& weights = "[64,64]") {
  ir::Graph graph = parse_graph("%x = input : float32[32,64]\n%data = " + op + "\n%w = constant : float32" + weights +
                                "\n%y = matmul (%data, %w)  # layer\noutput %y");
  graph.tensors = {{"data", graph[graph.outputs[0].value].operands[ir::kData]}};
  return graph;
}

std::string quantized(const ir::Graph& graph, Precision precision, double tolerance) {
  return checked_outline(graph, passes::quantize(graph, formats_for("sm90", precision), {{"data", {1.0F}}}), tolerance);
}

TEST(Quantize, RoundsToTheTypeThatSuitsTheData) {
  EXPECT_EQ(quantized(linear_after("tanh (%x)"), Precision::int8, 0.01), "matmul(mul(to_int8(mul(tanh(x), c)), c), c)");
  EXPECT_EQ(quantized(linear_after("tanh (%x)"), Precision::fp8, 0.06), "matmul(mul(to_e4m3(mul(tanh(x), c)), c), c)");
  // Saturating at 0 does the ReLU's work.
  EXPECT_EQ(quantized(linear_after("max (%x, 0)"), Precision::int8, 0.01), "matmul(mul(to_uint8(mul(x, c)), c), c)");
}

TEST(Quantize, LeavesALayerThatIsTooSmallToGain) {
  EXPECT_EQ(quantized(linear_after("tanh (%x)", "[64,8]"), Precision::int8, 0), "matmul(tanh(x), c)");
}

std::string dequantized_matmul(const std::string& scale_shape) {
  return R"(
    %x = input : float32[4,32]
    %large = mul (%x, 255)
    %q = to_uint8 (%large)
    %centred = sub (%q, 3)
    %data = mul (%centred, 0.01)
    %w = constant : float32[32,8]
    %wide = mul (%w, 250)
    %wq = to_int8 (%wide)
    %scales = constant : float32)" +
         scale_shape + R"(
    %weights = mul (%wq, %scales)
    %y = matmul (%data, %weights)
    output %y)";
}

TEST(FactorOutScales, MovesScalesAndTheZeroPointAfterTheMatmul) {
  EXPECT_EQ(after(passes::factor_out_scales, dequantized_matmul("[8]"), formats_for("sm90")),
            "add(mul(matmul(to_uint8(mul(x, c)), c), c), c)");
}

TEST(FactorOutScales, LeavesScalesThatVaryAlongK) {
  const std::string text = dequantized_matmul("[32,1]");
  EXPECT_EQ(after(passes::factor_out_scales, text, formats_for("sm90")), outline(parse_graph(text)));
}

TEST(FindMasked, FollowsAHugeConstantButNotTheBoundOfAClamp) {
  const ir::Graph graph = parse_graph(R"(
    %x = input : float32[4]
    %hide = input : bool[4]
    %hidden = select (%hide, -1e9, %x)
    %doubled = mul (%hidden, 2)
    %weights = exp (%doubled)
    %clamped = max (%x, -1e9)
    output %doubled
    output %weights
    output %clamped)");
  const std::vector<bool> masked = passes::find_masked(graph);
  EXPECT_TRUE(masked[graph.outputs[0].value]);
  EXPECT_FALSE(masked[graph.outputs[1].value]);
  EXPECT_FALSE(masked[graph.outputs[2].value]);
}

}  // namespace
}  // namespace ingot::test
