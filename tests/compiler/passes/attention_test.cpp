// The passes that prepare an attention for a long cache: its bounds, and split-KV.
#include <algorithm>

#include "compiler/interpreter/interpreter.h"
#include "compiler/passes/pass_support.h"

namespace ingot::test {
namespace {

// Two layers share a mask. Query s sees the keys from 100 s - 150 up to 100 s - 50, so the first sees none.
std::string two_layers(const std::string& seen, const std::string& hidden) {
  return "%seen = constant " + seen + " : float32[]\n%hidden = constant " + hidden + R"( : float32[]
    %q = input : float32[1,4,3,8]
    %k = input : float32[1,2,700,8]
    %back = index 100*$2-50-$3 : int64[1,1,3,700]
    %started = less_equal (0, %back)
    %near = less_equal (%back, 100)
    %inside = bit_and (%started, %near)
    %mask = select (%inside, %seen, %hidden)
    %bias = view [0,0,$2,$3] (%mask) : float32[1,4,3,700]
    %x = attention scale 0.3 biased (%q, %k, %k, %bias)
    %y = attention scale 0.3 biased (%x, %k, %k, %bias)
    output %y)";
}

// The operands kLeading, kTrailing and kNonzero of the last layer, for each query of the first head.
std::vector<int64_t> bounds_of(const std::string& text) {
  const ir::Graph graph = parse_graph(text);
  const ir::Graph bounded = passes::bound_attention(graph, formats_for("sm80"));
  checked_outline(graph, bounded);
  EXPECT_EQ(std::ranges::count_if(bounded.nodes, [](const ir::Node& node) { return node.is<ir::Reduce>(); }), 4);
  std::vector<int64_t> numbers;
  const ir::Values& operands = bounded[bounded.outputs[0].value].operands;
  for (size_t i = ir::Attention::kLeading; i < operands.size(); ++i) {
    const Tensor bound = evaluate_constant(bounded, operands[i]);
    numbers.insert(numbers.end(), bound.values<int32_t>().begin(), bound.values<int32_t>().begin() + 3);
  }
  return numbers;
}

TEST(BoundAttention, FindsAWindowOnceForAllLayers) {
  EXPECT_EQ(bounds_of(two_layers("0", "-inf")), (std::vector<int64_t>{700, 0, 50, 700, 649, 549, -700, 0, 0}));
}

TEST(BoundAttention, ShowsEveryKeyToAQueryWhoseBiasIsAllTheSameFiniteNumber) {
  EXPECT_EQ(bounds_of(two_layers("0", "-1e9")), (std::vector<int64_t>{0, 0, 50, 0, 649, 549, 700, 0, 0}));
}

TEST(BoundAttention, KeepsABiasThatIsNotZeroOrDoesNotHide) {
  EXPECT_EQ(bounds_of(two_layers("2", "-inf")), (std::vector<int64_t>{700, 0, 50, 700, 649, 549, -700, 51, 101}));
  EXPECT_EQ(bounds_of(two_layers("0", "-5")), (std::vector<int64_t>{0, 0, 0, 0, 0, 0, 700, 649, 599}));
}

TEST(SplitAttention, CombinesTheSplitsOfAGpuOnly) {
  const std::string text = two_layers("0", "-inf");
  EXPECT_NE(after(passes::split_attention, text, formats_for("sm80")).find(" split("), std::string::npos);
  EXPECT_EQ(after(passes::split_attention, text, formats_for("cpu")), outline(parse_graph(text)));
}

}  // namespace
}  // namespace ingot::test
