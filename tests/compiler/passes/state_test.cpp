// The passes that update state in place.
#include <algorithm>

#include "base/format.h"
#include "compiler/passes/formulas.h"
#include "compiler/passes/pass_support.h"
#include "compiler/passes/storage.h"

namespace ingot::test {
namespace {

TEST(UpdateInPlace, KeepsOnlyTheInnermostWriteOfANest) {
  EXPECT_EQ(after(passes::update_in_place, R"(
    %cache = state : float32[1,4,16]
    %row = input : float32[1,1,4]
    %zero = constant 0 : int64[1,1]
    %two = constant 2 : int64[1,1]
    %slice = view [0,2,4*$1+$2] (%cache) : float32[1,4,4]
    %inner = scatter replace (%slice, %zero, %row)
    %flat = view [0,$2/4,$2%4] (%inner) : float32[1,1,16]
    %outer = scatter replace (%cache, %two, %flat)
    next 'cache' = %outer)"),
            "update [0,2,$2](cache, row)");
}

TEST(UpdateInPlace, WritesAnyOtherValueWhole) {
  EXPECT_EQ(after(passes::update_in_place, R"(
    %a = state : float32[1,4,2]
    %b = state : float32[1,4,2]
    %row = input : float32[1,1,2]
    %at = constant 1 : int64[1,1]
    %other = scatter replace (%b, %at, %row)
    next 'a' = %other)"),
            "update [0,$1,$2](a, scatter replace(b, c, row))");
}

ir::Graph ordered(std::string_view text) {
  const passes::Formats formats = formats_for("cpu", Precision::fp32);
  const ir::Graph graph = passes::choose_precision(passes::update_in_place(parse_graph(text)), formats);
  return passes::order_updates(passes::assign_buffers(passes::choose_layout(graph), formats));
}

int64_t count_stored(const ir::Graph& graph) { return std::ranges::count_if(graph.nodes, passes::is_required); }

TEST(OrderUpdates, StoresNothingForACounter) {
  EXPECT_EQ(count_stored(ordered(R"(
    %count = state : int64[3]
    %more = add (%count, 1)
    next 'count' = %more)")),
            1);
}

TEST(OrderUpdates, CopiesOneOfTwoTensorsThatSwap) {
  EXPECT_EQ(outline(ordered(R"(
    %a = state : float32[3]
    %b = state : float32[3]
    next 'a' = %b
    next 'b' = %a)")),
            "update [$0](a, b); update [$0](b, copy(a))");
}

TEST(Formulas, SeeThroughARangeAndACheckThatHolds) {
  const auto formula = [](int limit) {
    const ir::Graph graph = parse_graph(strformat(R"(
      dimension N = 1..2..3
      %range = constant 10 12 14 16 : int64[4]
      %part = view [$0+1] (%range) : int64[N]
      %fits = less (%part, {})
      %checked = check "too large" (%part, %fits))",
                                                  limit));
    const std::optional<Expr> found =
        passes::formula_of(graph, {graph.size() - 1, ir::coordinates(graph.nodes.back().shape)});
    return found ? to_string(*found) : "none";
  };
  EXPECT_EQ(formula(17), "2*$0+12");
  EXPECT_EQ(formula(16), "none");
}

}  // namespace
}  // namespace ingot::test
