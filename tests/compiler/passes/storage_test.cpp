// The three storage passes, each on what the one before would give it.
#include "compiler/passes/storage.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/passes/pass_support.h"

namespace ingot::test {
namespace {

using testing::ElementsAre;

// Of the last node that has this origin.
const ir::Storage& stored(const ir::Graph& graph, std::string_view origin) {
  const auto found = std::find_if(graph.nodes.rbegin(), graph.nodes.rend(), [&](const ir::Node& node) {
    return node.origins.size() == 1 && graph.origins[node.origins[0]].node == origin;
  });
  if (found == graph.nodes.rend()) fail("there is no node from {}", origin);
  return passes::storage_of(*found);
}

ir::Graph lowered(std::string_view text, const passes::Formats& formats) {
  return passes::lower_to_gemm(parse_graph(text), formats);
}

constexpr std::string_view kLayer = R"(
  %x = input : float32[64,32]
  %scaled = mul (%x, 3)  # before
  %w = constant : float32[32,32]
  %y = matmul (%scaled, %w)
  %relu = max (%y, 0)  # relu
  %square = mul (%relu, %relu)  # square
  %sum = reduce sum axes [1] (%square)  # sum
  %masked = add (%y, -1e9)  # masked
  output %relu
  output %sum
  output %masked)";

TEST(ChoosePrecision, NarrowsOnlyWhatDescendsFromAGemmAndIsNoStatisticOrMask) {
  const passes::Formats formats = formats_for("sm80");
  const ir::Graph graph = passes::choose_precision(lowered(kLayer, formats), formats);
  EXPECT_EQ(stored(graph, "relu").dtype, DType::f16);
  for (const char* wide : {"before", "square", "sum", "masked"})
    EXPECT_EQ(stored(graph, wide).dtype, DType::f32) << wide;
}

TEST(ChoosePrecision, FollowsPins) {
  passes::Formats formats = formats_for("sm80");
  const ir::Graph graph = lowered(kLayer, formats);
  const auto relu = std::ranges::find(graph.origins, "relu", &Origin::node) - graph.origins.begin();
  formats.pinned[static_cast<int>(relu)] = Precision::bf16;
  EXPECT_EQ(stored(passes::choose_precision(graph, formats), "relu").dtype, DType::bf16);
}

TEST(ChooseLayout, KeepsChannelsLastAfterAConvolution) {
  const passes::Formats formats = formats_for("sm80");
  const ir::Graph graph = passes::choose_layout(passes::choose_precision(lowered(R"(
    %x = input : float32[2,16,5,7]
    %before = tanh (%x)  # before
    %w = constant : float32[16,16,3,3]
    %y = conv 3x3 pad 1 (%before, %w)
    %sum = add (%before, %y)  # residual
    output %sum)",
                                                                                 formats),
                                                                         formats));
  EXPECT_THAT(stored(graph, "before").strides, ElementsAre(560, 35, 7, 1));
  EXPECT_THAT(stored(graph, "residual").strides, ElementsAre(560, 1, 112, 16));
}

// %x, with this storage, goes through a view into a Gemm.
ir::Graph with_buffers(const std::string& storage, const std::string& source) {
  const passes::Formats formats = formats_for("sm80");
  ir::Graph graph = passes::choose_layout(passes::choose_precision(lowered(R"(
    %in = input : float32[64,64]
    %x = tanh (%in)  # x
    %part = view )" + source + R"( (%x) : float32[64,32]
    %w = constant : float32[32,32]
    %y = matmul (%part, %w)
    output %y)",
                                                                           formats),
                                                                   formats));
  graph.nodes[1].storage = parse_graph("%x = input : float32[64,64] " + storage)[0].storage;
  return passes::assign_buffers(graph, formats);
}

TEST(AssignBuffers, CopiesAnOperandOnlyIfTheKernelCannotReadItInPlace) {
  const std::string half = "if stored float16 strides [64,1]";
  const ir::Graph slice = with_buffers(half, "[$0,$1+32]");
  EXPECT_EQ(outline(slice), "copy(gemm interleaved(tanh(in), c))");
  EXPECT_TRUE(stored(slice, "x").required);

  for (const ir::Graph& graph : {with_buffers(half, "[$0,$1+1]"), with_buffers(half, "[$0,2*$1]"),
                                 with_buffers("if stored float16 strides [1,64]", "[$0,$1]"),
                                 with_buffers("if stored float32 strides [64,1]", "[$0,$1]")}) {
    EXPECT_EQ(outline(graph), "copy(gemm interleaved(copy(tanh(in)), c))");
    EXPECT_FALSE(stored(graph, "x").required);
  }
}

TEST(AssignBuffers, StoresABroadcastWeightBeforeItsBroadcastAndInItsUsersOrder) {
  const ir::Graph graph = passes::assign_buffers(parse_graph(R"(
    %x = input : float32[2,3,4] if stored float32 strides [12,4,1]
    %w = constant : float32[3,4] if stored float32 strides [4,1]  # weight
    %wide = view [$1,$2] (%w) : float32[2,3,4] if stored float32 strides [12,4,1]  # broadcast
    %y = add (%x, %wide) : float32[2,3,4] if stored float32 strides [12,1,3]
    output %y)"),
                                                 formats_for("cpu"));
  EXPECT_FALSE(stored(graph, "broadcast").required);
  EXPECT_TRUE(stored(graph, "weight").required);
  EXPECT_THAT(stored(graph, "weight").strides, ElementsAre(1, 3));
}

}  // namespace
}  // namespace ingot::test
