// Proposes selectors for some regions, and takes the shortest whose matches are just those.
#include <algorithm>
#include <set>

#include "base/error.h"
#include "plugins/selectors/selector.h"

namespace ingot {
namespace {

using Kind = Pattern::Kind;

std::string glob_for(std::string_view path) {
  std::string glob;
  for (const char c : path) {
    if (std::string_view("\\,;@:*?[! ").find(c) != std::string_view::npos) glob += '\\';
    glob += c;
  }
  return glob;
}

Pattern class_of(const ModuleCall& module, Kind kind = Kind::name) { return {kind, {unqualified(module.type)}}; }

// Returns targets that describe what the region is, such as its class. They may match other regions too.
std::vector<SelectorTarget> kinds_of(const ModelNodes& nodes, const Region& region) {
  const ModelNode& first = nodes[region.front()];
  const ModelNode& last = nodes[region.back()];
  std::vector<SelectorTarget> targets;
  for (const ModuleCall& module : first.modules) targets.push_back({class_of(module)});
  targets.push_back({{Kind::call, {first.function}}});
  targets.push_back({class_of(first.modules.back()), class_of(last.modules.back())});
  targets.push_back({{Kind::call, {first.function}}, Pattern{Kind::call, {last.function}}});
  targets.push_back({class_of(module_of(nodes, region), Kind::around)});
  std::erase_if(targets, [](const SelectorTarget& target) {
    return target.first.words[0].empty() || (target.last && target.last->words[0].empty());
  });
  return targets;
}

// Returns a target that matches only this region.
SelectorTarget target_for(const ModelNodes& nodes, const Region& region) {
  const auto named = [&](int i) { return Pattern{Kind::name, {nodes[i].name}}; };
  std::vector<SelectorTarget> targets{{named(region.front())}, {named(region.front()), named(region.back())}};
  if (const std::string path = module_of(nodes, region).path; !path.empty()) {
    targets.insert(targets.begin(), SelectorTarget{Pattern{Kind::module, {glob_for(path)}}});
  }
  for (const SelectorTarget& target : targets) {
    if (find_matches(nodes, {.targets = {target}}) == Regions{region}) return target;
  }
  Pattern list{Kind::nodes};
  for (const int i : region) list.words.push_back(nodes[i].name);
  return {list};
}

std::vector<std::string> globs_for(const ModelNodes& nodes, const Regions& regions) {
  std::vector<std::string> globs;
  for (const Region& region : regions) {
    const std::string glob = glob_for(module_of(nodes, region).path);
    if (!glob.empty() && std::ranges::count(globs, glob) == 0) globs.push_back(glob);
  }
  return globs;
}

}  // namespace

Selector selector_for(const ModelNodes& nodes, const Regions& regions) {
  std::set<Region> distinct;
  for (const Region& region : regions) distinct.insert(region_of(nodes, region));
  distinct.erase(Region());
  if (distinct.empty()) fail("there is nothing to select: the nodes depend on weights and sizes alone");
  const Regions wanted(distinct.begin(), distinct.end());

  std::vector<Selector> proposals;
  for (const SelectorTarget& target : kinds_of(nodes, wanted[0])) {
    const Regions all = find_matches(nodes, {.targets = {target}});
    // A target that says what the regions are is preferred to a list of where they are, even if it is longer.
    if (all == wanted) return {.targets = {target}};
    if (!std::ranges::includes(all, wanted)) continue;
    Regions unwanted;
    std::ranges::set_difference(all, wanted, std::back_inserter(unwanted));
    proposals.push_back({.targets = {target}, .where = globs_for(nodes, wanted)});
    proposals.push_back({.targets = {target}, .except = globs_for(nodes, unwanted)});
  }
  std::erase_if(proposals, [&](const Selector& selector) { return find_matches(nodes, selector) != wanted; });
  Selector& places = proposals.emplace_back();
  for (const Region& region : wanted) places.targets.push_back(target_for(nodes, region));
  return std::ranges::min(proposals, {}, [](const Selector& selector) { return to_string(selector).size(); });
}

}  // namespace ingot
