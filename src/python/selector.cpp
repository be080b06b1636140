// The matcher of `prepare --plugin`, which runs in the middle of an export.
#include "plugins/selectors/selector.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "python/module.h"

namespace ingot::python {
namespace {

using namespace nb::literals;

struct Match {
  std::string selector;
  std::string space;
  std::string name;
  bool fold_conv_bn = false;
  std::tuple<std::string, std::string, int> module;
  std::vector<std::string> nodes;
};

std::vector<Match> match_all(const std::string& fx_nodes, const std::vector<std::string>& texts) {
  const ModelNodes nodes = parse_model_nodes(fx_nodes, "the model");
  std::vector<Selector> selectors(texts.size());
  std::ranges::transform(texts, selectors.begin(), parse_selector);
  std::vector<Match> matches;
  for (size_t i = 0; const Regions& regions : match_selectors(nodes, selectors)) {
    const Selector& selector = selectors[i++];
    for (const Region& region : regions) {
      const auto [path, type, index] = module_of(nodes, region);
      matches.push_back(
          {to_string(selector), selector.space, selector.name, selector.fold_conv_bn, {path, type, index}});
      for (const int position : region) matches.back().nodes.push_back(nodes[position].name);
    }
  }
  return matches;
}

}  // namespace

void define_selector(nb::module_& module) {
  nb::class_<Match>(module, "Match")
      .def_ro("selector", &Match::selector)
      .def_ro("namespace", &Match::space)
      .def_ro("name", &Match::name)
      .def_ro("fold_conv_bn", &Match::fold_conv_bn)
      .def_ro("module", &Match::module, "The path, the class and the call index of the one that has all the nodes.")
      .def_ro("nodes", &Match::nodes);
  module.def("match_selectors", match_all, "fx_nodes"_a, "selectors"_a, "Takes the text of fx_nodes.json.");
}

}  // namespace ingot::python
