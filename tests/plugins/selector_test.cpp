#include "plugins/selectors/selector.h"

#include <random>
#include <set>

#include "base/format.h"
#include "support/errors.h"

namespace ingot {
namespace {

// stem -> blocks.0 -> blocks.1 -> blocks.1 again -> flatten, head, cast. A block is x + silu(conv(x)).
ModelNodes make_model() {
  ModelNodes nodes;
  int calls = 0;
  const auto add = [&](std::string name, std::vector<ModuleCall> modules, std::string function, std::vector<int> reads,
                       bool same_call = false) {
    const std::string op_type = name.substr(name.rfind('/') + 1, name.rfind('_') - name.rfind('/') - 1);
    modules.insert(modules.begin(), {"", "Model"});
    nodes.push_back({std::move(name), op_type, std::move(modules), std::move(function), same_call ? calls : ++calls,
                     std::move(reads)});
    return static_cast<int>(nodes.size()) - 1;
  };
  int x = add("/stem/Conv", {{"stem", "torch.nn.Conv2d"}}, "conv2d", {});
  for (const auto& [block, call] : {std::pair(0, 0), {1, 0}, {1, 1}}) {
    const ModuleCall outer{strformat("blocks.{}", block), "net.Block", call};
    const auto name = [block = block, call = call](std::string_view rest) {
      return strformat("/blocks/{}/{}{}", block, rest, call == 1 ? "_1" : "");
    };
    const ModuleCall act{outer.path + ".act", "torch.nn.SiLU", call};
    const int conv = add(name("conv/Conv"), {outer, {outer.path + ".conv", "torch.nn.Conv2d", call}}, "conv2d", {x});
    const int gate = add(name("act/Sigmoid"), {outer, act}, "silu", {conv});
    x = add(name("Add"), {outer}, "add", {x, add(name("act/Mul"), {outer, act}, "silu", {conv, gate}, true)});
  }
  const ModuleCall head{"head", "torch.nn.Linear"};
  x = add("/Reshape", {}, "flatten", {x});
  const int weights = add("/head/Transpose", {head}, "linear", {});
  nodes[weights].fixed = true;
  x = add("/head/Add", {head}, "linear", {add("/head/MatMul", {head}, "linear", {x, weights}, true)}, true);
  add("/a,b;c@d...:e /Cast", {{"a,b;c@d*", "Odd"}}, "to", {x});
  return nodes;
}

const ModelNodes kNodes = make_model();

// "1-4 5-8", or "1,3" where a region has gaps.
std::string matches_of(const std::string& target) {
  const Selector selector = parse_selector("ns::P=" + target);
  EXPECT_EQ(find_matches(kNodes, parse_selector(to_string(selector))), find_matches(kNodes, selector));
  return join(find_matches(kNodes, selector), " ", [](const Region& region) {
    const bool run = region.size() > 1 && region.back() - region.front() + 1 == std::ssize(region);
    return run ? strformat("{}-{}", region.front(), region.back()) : join(region, ",");
  });
}

void carve(const std::vector<std::string>& texts) {
  std::vector<Selector> selectors(texts.size());
  std::ranges::transform(texts, selectors.begin(), parse_selector);
  match_selectors(kNodes, selectors);
}

TEST(Selector, ReadsItsParts) {
  const Selector selector = parse_selector("com.acme::Fused_1=Block@where=blocks.*, !blocks.0@lift=fold_conv_bn");
  EXPECT_EQ(selector.space, "com.acme");
  EXPECT_EQ(selector.name, "Fused_1");
  EXPECT_TRUE(selector.fold_conv_bn);
  EXPECT_EQ(to_string(selector), "com.acme::Fused_1=Block@where=blocks.*,!blocks.0@lift=fold_conv_bn");
  EXPECT_EQ(to_string(parse_selector("P=A...call:b")), "::P=A...call:b");
  EXPECT_EQ(parse_selector("::P=A").space, "");
}

TEST(Selector, SaysWhatIsWrongWithItsText) {
  EXPECT_ERROR(parse_selector("Block"), "--plugin 'Block': expected NAMESPACE::Name=TARGET");
  EXPECT_ERROR(parse_selector("ns::../x=Block"), "the name '../x' should be letters");
  EXPECT_ERROR(parse_selector("a b::P=Block"), "the namespace 'a b'");
  EXPECT_ERROR(parse_selector("ns::P="), "a name is empty");
  EXPECT_ERROR(parse_selector("ns::P=Block:near"), "'Block:near' is not a target");
  EXPECT_ERROR(parse_selector("ns::P=A...B...C"), "a span has two ends");
  EXPECT_ERROR(parse_selector("ns::P=mod:a,mod:b"), "put ';' between");
  EXPECT_ERROR(parse_selector("ns::P=Block@lift=all"), "'@lift=all' is not an option");
  EXPECT_ERROR(parse_selector("ns::P=Block@where="), "a name is empty");
}

TEST(Selector, MatchesEachKindOfTarget) {
  EXPECT_EQ(matches_of("Block"), "1-4 5-8 9-12");
  EXPECT_EQ(matches_of("net.Block"), "1-4 5-8 9-12");
  EXPECT_EQ(matches_of("lock"), "");
  EXPECT_EQ(matches_of("Linear"), "15-16");
  EXPECT_EQ(matches_of("Linear:around"), "13,15,16,17");
  EXPECT_EQ(matches_of("Block:around"), "1 5 9");
  EXPECT_EQ(matches_of("mod:blocks.1"), "5-8 9-12");
  EXPECT_EQ(matches_of("mod:blocks"), "1-12");
  EXPECT_EQ(matches_of("mod:blocks.*.act"), "2-3 6-7 10-11");
  EXPECT_EQ(matches_of("call:torch.nn.functional.silu"), "2-3 6-7 10-11");
  EXPECT_EQ(matches_of("Conv2d...SiLU"), "1-3 5-7 9-11");
  EXPECT_EQ(matches_of("Conv...call:add"), "1-4 5-8 9-12");
  EXPECT_EQ(matches_of("/stem/Conv.../blocks/0/Add"), "0-4");
  EXPECT_EQ(matches_of("/blocks/0/conv/Conv, /blocks/0/act/Mul"), "1-3");
  EXPECT_EQ(matches_of("mod:stem;mod:head"), "0 15-16");
  EXPECT_EQ(matches_of(R"(/a\,b\;c\@d\.\.\.\:e /Cast)"), "17");
}

TEST(Selector, WhereGoesByTheModuleOrAnyAroundIt) {
  EXPECT_EQ(matches_of("Conv2d@where=blocks"), "1 5 9");
  EXPECT_EQ(matches_of("Conv2d@where=!blocks.1"), "0 1");
  EXPECT_EQ(matches_of("Conv2d@where=stem,*.conv,!*.0"), "0 5 9");
  EXPECT_EQ(matches_of("Conv2d@where=block"), "");
}

TEST(Selector, ShowsTheNearMisses) {
  EXPECT_ERROR(carve({"P=Blok"}),
               "'::P=Blok' has no match: no module that computes anything has the class 'Blok' (nearest: Block, ");
  EXPECT_ERROR(carve({"P=stem"}), "write mod:stem");
  EXPECT_ERROR(carve({"P=Block;mod:haed"}), "the path 'haed' (nearest: head, ");
  EXPECT_ERROR(carve({"P=call:selu"}), "'selu' (nearest: silu, ");
  EXPECT_ERROR(carve({"P=/stem/Conv,/head/Matmul"}), "no node '/head/Matmul' (nearest: /head/MatMul, ");
  EXPECT_ERROR(carve({"P=/head/Transpose"}), "depend on weights and sizes alone");
  EXPECT_ERROR(carve({"P=SiLU:around"}), "leave out ':around'");
  EXPECT_ERROR(carve({"P=Linear...Conv2d"}), "no data flows");
  EXPECT_ERROR(carve({"P=Block@where=stem"}), "their modules are 'blocks.0', 'blocks.1'");
}

TEST(Selector, RefusesOverlapsAndCycles) {
  carve({"A=Block", "B=Linear:around", "A=mod:stem"});
  EXPECT_ERROR(carve({"A=Block", "B=SiLU"}),
               "(torch module blocks.0) and B at /blocks/0/act/Sigmoid.../blocks/0/act/Mul");
  EXPECT_ERROR(carve({"A=/blocks/0/conv/Conv,/blocks/0/Add"}),
               "would make a cycle, since data leaves it and comes back through /blocks/0/act/Mul");
  EXPECT_ERROR(carve({"a::P=Block", "b::P=Linear"}), "the name P is in two namespaces");

  // Neither makes a cycle alone.
  const ModelNodes crossed{
      {"a", "Relu", {{}}}, {"b", "Relu", {{}}}, {"c", "Neg", {{}}, "", -1, {0}}, {"d", "Neg", {{}}, "", -1, {1}}};
  const std::vector both{parse_selector("P=a,d"), parse_selector("Q=b,c")};
  EXPECT_EQ(match_selectors(crossed, std::span(both).first(1)), (std::vector<Regions>{{{0, 3}}}));
  EXPECT_ERROR(match_selectors(crossed, both), "would make a cycle");
}

TEST(Selector, IsWrittenAsPlainlyAsTheRegionsAllow) {
  const auto text_for = [](const Regions& regions) { return to_string(selector_for(kNodes, regions)).substr(3); };
  EXPECT_EQ(text_for({{1, 2, 4}, {5, 6, 8}, {9, 10, 12}}), "Block");
  EXPECT_EQ(text_for({{1}, {5}, {9}}), "Conv2d@where=!stem");
  EXPECT_EQ(text_for({{1, 2}, {5, 6}, {9, 10}}), "Conv2d...SiLU");
  EXPECT_EQ(text_for({{0}}), "mod:stem");
  EXPECT_EQ(text_for({{14, 15}}), "Linear");
  EXPECT_EQ(text_for({{9}}), "/blocks/1/conv/Conv_1");
  EXPECT_ERROR(text_for({{14}}), "nothing to select");
}

TEST(Selector, WrittenForAnyRegionsMatchesThemAgain) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::set<Region> regions;
    for (size_t count = 1 + random() % 3; regions.size() < count; regions.erase(Region())) {
      std::vector<int> some(1 + random() % 3);
      for (int& node : some) node = static_cast<int>(random() % kNodes.size());
      regions.insert(region_of(kNodes, some));
    }
    const Regions wanted(regions.begin(), regions.end());
    Selector selector = selector_for(kNodes, wanted);
    selector.name = "P";
    EXPECT_EQ(find_matches(kNodes, parse_selector(to_string(selector))), wanted) << to_string(selector);
  }
}

TEST(ModelNodes, ComeFromJsonOrFromOrigins) {
  const ModelNodes nodes = parse_model_nodes(R"({"format_version": 1, "nodes": {
    "/z": {"op_type": "If", "module_path": "a.b", "module_class": "B", "call_index": 2},
    "/a": {"op_type": "Relu", "modules": [["", "M", 0]], "function": "relu", "function_call": 7, "reads": ["/z"], "owner": "/z"}}})",
                                             "f");
  ASSERT_EQ(nodes.size(), 2U);
  EXPECT_EQ(nodes[0].modules, (std::vector<ModuleCall>{{}, {"a"}, {"a.b", "B", 2}}));
  EXPECT_EQ(nodes[0].modules, model_nodes_of(std::vector<Origin>{{"/z", "If", "a.b", "B", 2}})[0].modules);
  EXPECT_EQ(nodes[1].reads, std::vector{0});
  EXPECT_EQ(region_of(nodes, std::vector{1}), Region{0});
  EXPECT_ERROR(parse_model_nodes("[]", "f"), "f is not the fx_nodes.json of `ingot prepare`");
  EXPECT_ERROR(parse_model_nodes(R"({"format_version": 2})", "f"), "f: it has format version 2");
}

}  // namespace
}  // namespace ingot
