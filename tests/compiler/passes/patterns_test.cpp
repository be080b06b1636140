// The passes that recognise a pattern: attention, batch norm after a convolution, and sibling matmuls.
#include "compiler/passes/pass_support.h"

namespace ingot::test {
namespace {

// `masking` turns %scaled into %scores.
std::string attention_with(const std::string& masking) {
  return R"(
    %q = input : float32[1,2,4,8]
    %k = input : float32[1,2,8,4]
    %v = input : float32[1,2,4,8]
    %qk = matmul (%q, %k)
    %scaled = div (%qk, 4))" +
         masking + R"(
    %peak = reduce max axes [3] (%scores)
    %shifted = sub (%scores, %peak)
    %exp = exp (%shifted)
    %total = reduce sum axes [3] (%exp)
    %p = div (%exp, %total)
    %y = matmul (%p, %v)
    output %y)";
}

constexpr const char* kCallersMask = R"(
    %mask = input : float32[4,4]
    %scores = add (%scaled, %mask))";

std::string mask_of_keys_beyond(int offset) {
  return "\n%ahead = index $1-$0-" + std::to_string(offset) + R"( : int64[4,4]
    %seen = less_equal (%ahead, 0)
    %scores = select (%seen, %scaled, -inf))";
}

TEST(RecognizeAttention, TakesInTheScaleAndTheMask) {
  EXPECT_EQ(after(passes::recognize_attention, attention_with(kCallersMask), formats_for("sm80")),
            "attention scale 0.25 biased(q, k, v, mask)");
}

TEST(RecognizeAttention, TurnsOnlyAnExactlyCausalMaskIntoTheFlag) {
  EXPECT_EQ(after(passes::recognize_attention, attention_with(mask_of_keys_beyond(0)), formats_for("sm80")),
            "attention scale 0.25 causal(q, k, v)");
  EXPECT_EQ(after(passes::recognize_attention, attention_with(mask_of_keys_beyond(1)), formats_for("sm80")),
            "attention scale 0.25 biased(q, k, v, c)");
}

TEST(RecognizeAttention, SeesThroughASoftmaxInFloat32ButNotInFloat64) {
  const auto recognized = [](const std::string& type) {
    const ir::Graph graph = parse_graph(R"(
      %q = input : float16[1,2,4,8]
      %k = input : float16[1,2,8,4]
      %qk = matmul (%q, %k)
      %scores = cast (%qk) : )" + type + R"([1,2,4,4]
      %peak = reduce max axes [3] (%scores)
      %shifted = sub (%scores, %peak)
      %exp = exp (%shifted)
      %total = reduce sum axes [3] (%exp)
      %wide = div (%exp, %total)
      %p = cast (%wide) : float16[1,2,4,4]
      %y = matmul (%p, %q)
      output %y)");
    return checked_outline(graph, passes::recognize_attention(graph, formats_for("sm80")), 1e-2);
  };
  EXPECT_EQ(recognized("float32"), "attention scale 1(q, k, q)");
  EXPECT_TRUE(recognized("float64").starts_with("matmul"));
}

TEST(RecognizeAttention, TakesInASoftCap) {
  const std::string capping = R"(
    %small = div (%scaled, 2)
    %bent = tanh (%small)
    %scores = mul (%bent, 2))";
  EXPECT_EQ(after(passes::recognize_attention, attention_with(capping), formats_for("cpu")),
            "attention scale 0.25 cap 2(q, k, v)");
}

TEST(RecognizeAttention, GroupsHeadsOnlyWhereBothKeysAndValuesRepeat) {
  const auto key_heads = [](const std::string& value_head) {
    const ir::Graph graph = parse_graph(R"(
      %q = input : float32[1,12,2,8]
      %k = input : float32[1,2,5,8]
      %v = input : float32[1,4,5,8]
      %keys = view [0,$1/6,$2,$3] (%k) : float32[1,12,5,8]
      %values = view [0,)" + value_head +
                                        R"(,$2,$3] (%v) : float32[1,12,5,8]
      %y = attention scale 0.3 (%q, %keys, %values)
      output %y)");
    const ir::Graph grouped = passes::recognize_attention(graph, formats_for("cpu"));
    checked_outline(graph, grouped);
    return grouped[grouped[grouped.outputs[0].value].operands[ir::Attention::kKey]].shape[1].value();
  };
  EXPECT_EQ(key_heads("$1/6"), 2);
  EXPECT_EQ(key_heads("$1/3"), 4);
  EXPECT_EQ(key_heads("$1%4"), 12);
}

TEST(RecognizeAttention, LeavesWhatTheTargetHasNoKernelFor) {
  const std::string text = attention_with(kCallersMask);
  EXPECT_EQ(after(passes::recognize_attention, text, formats_for("sm80", Precision::fp32)), outline(parse_graph(text)));
  EXPECT_EQ(after(passes::recognize_attention, text, formats_for("sm75", Precision::bf16)), outline(parse_graph(text)));
}

constexpr const char* kBatchNorm = R"(
    %x = input : float32[1,4,6,6]
    %w = constant : float32[8,4,3,3]
    %bias = constant : float32[8,1,1]
    %gamma = constant : float32[8,1,1]
    %beta = constant : float32[8,1,1]
    %conv = conv 3x3 (%x, %w)
    %biased = add (%conv, %bias)
    %scaled = mul (%biased, %gamma)
    %y = add (%scaled, %beta)
    output %y
)";

TEST(FoldScales, MovesABatchNormIntoTheWeightsAndTheBias) {
  EXPECT_EQ(after(passes::fold_scales, kBatchNorm, passes::WeightUses()), "add(conv 3x3(x, c), c)");
}

TEST(FoldScales, NeverComputesASharedConvolutionTwice) {
  const std::string text = std::string(kBatchNorm) + "output %conv";
  EXPECT_EQ(after(passes::fold_scales, text, passes::WeightUses()), outline(parse_graph(text)));
}

constexpr const char* kSiblings = R"(
    %x = input : float32[4,16]
    %wq = constant : float32[16,8]
    %q = matmul (%x, %wq)
    %wk = constant : float32[16,24]
    %bias = constant : float32[24]
    %xk = matmul (%x, %wk)  # key
    %k = add (%xk, %bias)
    output %q
)";

int64_t count_matmuls(const std::string& text, const passes::Formats& formats) {
  const ir::Graph graph = parse_graph(text);
  const ir::Graph merged = passes::merge_sibling_matmuls(graph, formats, {});
  checked_outline(graph, merged);
  return std::ranges::count_if(merged.nodes, &ir::Node::is<ir::MatMul>);
}

TEST(MergeSiblingMatmuls, MakesOneOfThoseThatShareTheirData) {
  EXPECT_EQ(count_matmuls(std::string(kSiblings) + "output %k", formats_for("sm80")), 1);
}

TEST(MergeSiblingMatmuls, LeavesOneWithAnActivationOrAnotherPrecision) {
  passes::Formats formats = formats_for("sm80");
  EXPECT_EQ(count_matmuls(std::string(kSiblings) + "%y = tanh (%k)\noutput %y", formats), 2);
  formats.pinned[0] = Precision::fp32;
  EXPECT_EQ(count_matmuls(std::string(kSiblings) + "output %k", formats), 2);
}

}  // namespace
}  // namespace ingot::test
