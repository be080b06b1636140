#include "driver/precision/renumbered_names.h"

#include <algorithm>
#include <map>
#include <vector>

#include "driver/precision/graph_queries.h"

namespace ingot {
namespace {

// "relu", "relu_3" and "relu.12" share one.
std::string stem_of(const std::string& name) { return name.substr(0, name.find_last_not_of("0123456789_.") + 1); }

// The names that have one stem.
struct Series {
  std::vector<std::string> listed;  // The activations that the cache has.
  size_t unlisted = 0;
  bool has_gaps = false;  // An unlisted one comes before a listed one.
  size_t absent = 0;      // In the cache, but not in the model.
  size_t others = 0;      // In the cache, and here a constant or no float. TensorRT lists a few of those.

  bool stops_early() const { return !listed.empty() && unlisted > 0 && !has_gaps; }
};

std::vector<Series> series_of(std::set<std::string> listed, const ir::Graph& graph) {
  std::map<std::string, Series> by_stem;
  for (const ir::Output& tensor : find_activations(graph)) {
    Series& series = by_stem[stem_of(tensor.name)];
    if (listed.erase(tensor.name) == 0) {
      ++series.unlisted;
      continue;
    }
    series.listed.push_back(tensor.name);
    series.has_gaps |= series.unlisted > 0;
  }
  for (const ir::Output& tensor : graph.tensors) {
    const auto found = by_stem.find(stem_of(tensor.name));
    if (found != by_stem.end()) found->second.others += listed.erase(tensor.name);
  }
  for (const std::string& name : listed) {
    if (const auto found = by_stem.find(stem_of(name)); found != by_stem.end()) ++found->second.absent;
  }
  std::vector<Series> all;
  all.reserve(by_stem.size());
  for (auto& [stem, series] : by_stem) all.push_back(std::move(series));
  return all;
}

}  // namespace

std::set<std::string> find_renumbered(const std::set<std::string>& listed, const ir::Graph& graph) {
  const std::vector<Series> all = series_of(listed, graph);
  // A cache may leave tensors out. But one that gets to the outputs with most counts short is of a shallower model.
  const auto counted =
      std::ranges::count_if(all, [](const Series& one) { return one.listed.size() + one.unlisted > 1; });
  const auto cut_short = std::ranges::count_if(all, &Series::stops_early);
  const bool shallower = cut_short > 1 && 2 * cut_short > counted &&
                         std::ranges::all_of(graph.outputs, [&](const auto& one) { return listed.contains(one.name); });
  const bool other_graph = shallower || std::ranges::any_of(all, [](const Series& one) { return one.absent > 0; });
  std::set<std::string> renumbered;
  for (const Series& series : all) {
    const bool differs = series.unlisted + series.absent + series.others > 0;
    const bool shifted = series.unlisted > 0 && series.others > series.listed.size();
    if (shifted || (other_graph && differs)) renumbered.insert(series.listed.begin(), series.listed.end());
  }
  return renumbered;
}

}  // namespace ingot
