#include "compiler/codegen/faults.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/passes/storage.h"

namespace ingot::codegen {
namespace {

constexpr size_t kMostGlobs = 6;

// Returns globs for --keep-precision that cover these origins, or "*" if there are none. A long list becomes one glob
// of the names' common prefix.
std::vector<std::string> globs_for(const ir::Graph& graph, std::span<const int> origins) {
  std::vector<std::string> names;
  for (const int origin : origins) {
    std::string name = short_name(graph.origins[origin]);
    if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
  }
  if (names.empty()) return {"*"};
  if (names.size() <= kMostGlobs) return names;
  std::string start = names[0].substr(0, names[0].find_first_of("*?[\\"));
  for (const std::string& name : names) start.erase(std::ranges::mismatch(start, name).in1, start.end());
  return {start + "*"};
}

}  // namespace

FaultDescriber::FaultDescriber(const ir::Graph& graph, const Fusion& fusion, const Requirements& requirements)
    : graph_(graph),
      provenance_(graph, fusion),
      wide_(features_of(requirements).has(Feature::tf32_mma) ? Precision::tf32 : Precision::fp32) {}

Fault FaultDescriber::describe(const Operand& word) const {
  const ir::Node& node = graph_[word.value];
  if (word.role == Operand::Role::overflow) return {overflow_of(word.value), /*deferred=*/true};
  if (const auto* check = node.as<ir::Check>()) return {where(node) + check->message, check->deferred};
  if (node.is<ir::External>()) return {where(node) + "its kernel reported a fault, such as an index out of range"};
  return {strformat("{}an index is out of range for axis {} of {}", node.origins.empty() ? "a gather: " : where(node),
                    join(node.as<ir::Gather>()->axes, " or "), to_string(graph_[node.operands[0]].shape))};
}

std::string FaultDescriber::overflow_of(ir::Value value) const {
  const ir::Node& node = graph_[value];
  if (node.is<ir::External>()) {
    return where(node) + "a value overflowed 16 bits inside its kernel; use a kernel of a wider precision";
  }
  const std::vector<int> sources = provenance_.sources(value);
  const std::vector<int> users = provenance_.users(value);
  const std::vector<int>& named = sources.empty() ? users : sources;
  const std::string tensor = strformat("the {} of {}", sources.empty() ? "input" : "result",
                                       named.empty() ? "the model" : ingot::describe(graph_.origins[named.back()]));
  if (passes::storage_of(node).quant) {
    return tensor + " has a NaN, which 8-bit integers can't hold; look for a NaN or an infinity in the inputs";
  }

  const std::vector<std::string> globs =
      globs_for(graph_, provenance_.users_downstream(value).value_or(std::vector<int>{}));
  const auto flag = [&](const std::string& glob) {
    return "--keep-precision " + shell_quoted(strformat("{}={}", glob, name_of(wide_)));
  };
  return strformat("{} overflowed {}, so the outputs are wrong; compile with {}, or with this input in --dataset",
                   tensor, passes::storage_of(node).dtype == DType::f16 ? "fp16" : "bf16", join(globs, " ", flag));
}

std::string FaultDescriber::where(const ir::Node& node) const {
  return node.origins.empty() ? "" : ingot::describe(graph_.origins[node.origins[0]]) + ": ";
}

}  // namespace ingot::codegen
