#include "profiling/trtexec_profile.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "io/json.h"

namespace ingot {
namespace {

using Json = nlohmann::json;

constexpr size_t kNowhere = std::string_view::npos;
constexpr size_t kLongestName = 1 << 16;  // Finding the nodes in one takes time in the square of its length.
constexpr std::string_view kRange = "{ForeignNode[";

// What may stand before and after a node's name. " to " ends "Reformatting CopyNode for Input Tensor 0 to ".
constexpr std::array<std::string_view, 8> kBefore{"+ ", "+", "|| ", "PWN(", ", ", " to ", "...", "[ONNX Layer: "};
constexpr std::array<std::string_view, 9> kAfter{" +", "+", " ||", ")", ", ", "]", "...", "_myl", " copy"};

// trtexec prints a name as it is, quotes and all, between `"name" : "` and `", "timeMs"`.
std::string with_names_escaped(std::string_view text) {
  constexpr std::string_view kName = R"("name")";
  std::string mended;
  for (size_t key = text.find(kName); key != kNowhere; key = text.find(kName)) {
    const size_t open = text.find('"', key + kName.size());
    const size_t next = text.find(R"("timeMs")", open);
    if (next == kNowhere) break;
    const size_t close = text.rfind('"', next - 1);
    if (close <= open) break;
    const std::string_view quoted = text.substr(open, close + 1 - open);
    mended += text.substr(0, open);
    mended += Json::accept(quoted)
                  ? std::string(quoted)
                  : Json(quoted.substr(1, quoted.size() - 2)).dump(-1, ' ', false, Json::error_handler_t::replace);
    text.remove_prefix(close + 1);
  }
  return mended.append(text);
}

}  // namespace

std::vector<LayerTime> parse_trtexec_profile(std::string_view json, std::string_view label) {
  try {
    const Json rows = Json::parse(checked_json(Json::accept(json) ? std::string(json) : with_names_escaped(json)));
    if (!rows.is_array() || rows.empty() || !rows[0].contains("count")) fail(R"(it doesn't start with {{"count": N}})");
    const double count = rows[0].at("count");
    if (count < 1) fail("its count of runs is {}", count);
    std::vector<LayerTime> layers;
    for (size_t i = 1; i < rows.size(); ++i) {
      const double ms = rows[i].contains("averageMs") ? rows[i].at("averageMs").get<double>()
                                                      : rows[i].at("timeMs").get<double>() / count;
      layers.push_back({.label = rows[i].at("name"), .mean_ms = ms});
      if (layers.back().label.size() > kLongestName) fail("layer {} has a name of more than {} bytes", i, kLongestName);
      if (ms < 0) fail("'{}' has a negative time", layers.back().label);
    }
    return layers;
  } catch (const std::exception& error) {
    fail("{} is not a profile from trtexec --exportProfile: {}", label, json_problem(error));
  }
}

NodesOfLayer nodes_of_layer(std::string_view layer, const std::set<std::string, std::less<>>& known) {
  NodesOfLayer found{.is_range = layer.find(kRange) != kNowhere && layer.find("...") != kNowhere};
  const auto starts_name = [&](size_t at) {
    const auto precedes = [&](std::string_view text) { return layer.substr(0, at).ends_with(text); };
    return at == 0 || precedes(kRange) || std::ranges::any_of(kBefore, precedes);
  };
  const auto ends_name = [&](size_t at) {
    return at == layer.size() ||
           std::ranges::any_of(kAfter, [&](std::string_view text) { return layer.substr(at).starts_with(text); });
  };
  // Take the longest known name at each position, since a name may itself hold a separator.
  for (size_t start = 0; start < layer.size(); ++start) {
    for (size_t end = starts_name(start) ? layer.size() : start; end > start; --end) {
      if (!ends_name(end) || !known.contains(layer.substr(start, end - start))) continue;
      found.names.emplace_back(layer.substr(start, end - start));
      start = end - 1;
      break;
    }
  }
  // If either end of a range is unknown, there is no telling which nodes it covers.
  if (found.is_range && found.names.size() != 2) return {};
  return found;
}

}  // namespace ingot
