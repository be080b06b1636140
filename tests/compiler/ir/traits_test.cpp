#include <gmock/gmock.h>

#include "compiler/ir/builder.h"
#include "compiler/ir/test_support.h"

namespace ingot::ir {
namespace {

using ::testing::HasSubstr;

// `match` takes only an Exhaustive visitor, so these show that a new primitive can't be left without a case.
struct NewOp {};
template <class T>
struct Case {
  int operator()(const T& /*op*/) const { return 0; }
};
struct CatchAll {
  int operator()(const auto& /*op*/) const { return 0; }
};
template <class Variant>
struct Over;
template <class... Ops>
struct Over<std::variant<Ops...>> {
  using Cases = Overloaded<Case<Ops>...>;
  using Extended = std::variant<Ops..., NewOp>;
};
template <class Visitor>
constexpr bool kMatches = requires(const Op& op, Visitor visitor) {
  match(op, visitor);
};

using AllCases = Over<Op>::Cases;
static_assert(kMatches<AllCases>);
static_assert(!kMatches<Overloaded<Case<Input>, Case<Map>>>);
static_assert(!kMatches<Overloaded<Case<Input>, CatchAll>>);
static_assert(!Exhaustive<AllCases, Over<Op>::Extended>);
static_assert(Exhaustive<Overloaded<AllCases, Case<NewOp>>, Over<Op>::Extended>);
static_assert(!std::is_default_constructible_v<Traits> && !std::is_constructible_v<Traits, Category, Effect, Folding>);

template <size_t... kIndex>
std::vector<Op> every_op(std::index_sequence<kIndex...> /*indices*/) {
  return {Op(std::in_place_index<kIndex>)...};
}

TEST(Traits, DoNotContradictEachOther) {
  for (const Op& op : every_op(std::make_index_sequence<std::variant_size_v<Op>>())) {
    SCOPED_TRACE(op.index());
    const Node node{op};
    const bool may_be_skipped_or_repeated = is_foldable(node) || execution_of(node) == Execution::inlined;
    EXPECT_TRUE(!may_be_skipped_or_repeated || is_pure(node));
    EXPECT_TRUE(has_value(node) || is_opaque(node));
    EXPECT_TRUE(!needs_host(node) || !is_pure(node));
  }
}

TEST(NamedOperands, AFlagAndNotTheirNumberSaysWhichAreThere) {
  Graph graph;
  Builder b(graph);
  const Value q = b.input("q", DType::f32, {1, 1, 4, 4});
  const Value biased = b.attention(q, q, q, q, {});
  EXPECT_EQ(to_string(graph[biased].op), "attention scale 1 biased");
  EXPECT_EQ(to_string(graph[b.attention(q, q, q, {}, {.biased = true})].op), "attention scale 1");
  EXPECT_NO_THROW(verify(graph));
  graph.nodes[biased].op = Attention{};
  EXPECT_THAT(error_of([&] { verify(graph); }), HasSubstr("expected 3 operands, but found 4"));
}

TEST(EmptyLike, KeepsWhatBelongsToTheModel) {
  const Expr n = Expr::symbol("N", 1, 8);
  Graph graph{.dimensions = {{"N", 1, 2, 8}}, .origins = {Origin{}}, .conditions = {{n, 2, "the model"}}};
  Builder b(graph);
  b.expect(b.input("x", DType::boolean, {}), "it is false");
  b.output("y", 0);

  Graph copy = empty_like(graph);
  EXPECT_EQ(to_string(copy), "dimension N = 1..2..8\n" + to_string(graph.conditions[0]) + "\n");
  EXPECT_EQ(copy.origins.size(), 1);
  copy_ports(graph, Values{3, 5}, copy);
  EXPECT_EQ(copy.inputs, Values{3});
  EXPECT_EQ(copy.outputs.at(0).value, 3);
  EXPECT_EQ(copy.checks, Values{5});
}

}  // namespace
}  // namespace ingot::ir
