// Whether matches can be carved, and what to say when they can't.
#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"
#include "driver/common/first_few.h"
#include "plugins/selectors/selector.h"

namespace ingot {
namespace {

using Kind = Pattern::Kind;

constexpr size_t kMostListed = 6;

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char x : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t changed = diagonal + (std::tolower(x) == std::tolower(static_cast<unsigned char>(b[j])) ? 0 : 1);
      diagonal = std::exchange(row[j + 1], std::min({changed, row[j] + 1, row[j + 1] + 1}));
    }
  }
  return row.back();
}

std::string nearest(const std::string& word, const std::set<std::string>& known) {
  std::vector<std::pair<size_t, std::string>> ranked;
  for (const std::string& other : known) {
    if (!other.empty())
      ranked.emplace_back(other.find(word) != std::string::npos ? 0 : edit_distance(word, other), other);
  }
  std::ranges::sort(ranked);
  ranked.resize(std::min(ranked.size(), kMostListed));
  return ranked.empty() ? "none" : join(ranked, ", ", [](const auto& entry) { return entry.second; });
}

// Explains why a pattern matches nothing. The result is empty if it has a match.
std::string explain_miss(const ModelNodes& nodes, const Pattern& pattern) {
  if (!find_matches(nodes, {.targets = {{pattern}}}).empty()) return "";
  std::set<std::string> classes;
  std::set<std::string> paths;
  std::set<std::string> functions;
  std::set<std::string> names;
  for (const ModelNode& node : nodes) {
    names.insert(node.name);
    if (node.fixed || node.owner) continue;
    functions.insert(node.function);
    for (const ModuleCall& module : node.modules) {
      classes.insert(unqualified(module.type));
      paths.insert(module.path);
    }
  }
  const std::string& word = pattern.words[0];
  if (pattern.kind == Kind::module)
    return strformat("no module that computes anything has the path '{}' (nearest: {})", word, nearest(word, paths));
  if (pattern.kind == Kind::call)
    return strformat("the model never calls the torch function '{}' (nearest: {})", word, nearest(word, functions));
  if (pattern.kind == Kind::around && !find_matches(nodes, {.targets = {{{Kind::name, {word}}}}}).empty()) {
    return strformat("{} has no convolution, product, attention or recurrent layer; leave out ':around'", word);
  }
  if (pattern.kind != Kind::nodes && !word.starts_with('/')) {
    const std::string hint = paths.contains(word) ? strformat("; for the module of that path, write mod:{}", word) : "";
    return strformat("no module that computes anything has the class '{}' (nearest: {}){}", word,
                     nearest(word, classes), hint);
  }
  for (const std::string& name : pattern.words) {
    if (!names.contains(name)) return strformat("there is no node '{}' (nearest: {})", name, nearest(name, names));
  }
  return "its nodes depend on weights and sizes alone, so they are computed when the model is compiled";
}

std::string explain_miss(const ModelNodes& nodes, const SelectorTarget& target) {
  std::string reason = explain_miss(nodes, target.first);
  if (reason.empty() && target.last) reason = explain_miss(nodes, *target.last);
  if (!reason.empty()) return reason;
  std::vector<std::string> paths;
  for (const Region& region : find_matches(nodes, {.targets = {target}}))
    paths.push_back("'" + module_of(nodes, region).path + "'");
  if (paths.empty()) return "no data flows from the start of the span to its end";
  return "@where leaves out every match; their modules are " + first_few(paths);
}

struct Match {
  const Selector* selector;
  Region region;
};

std::string describe(const ModelNodes& nodes, const Match& match) {
  const std::string path = module_of(nodes, match.region).path;
  const std::string& first = nodes[match.region.front()].name;
  return strformat("{} at {}{}", match.selector->name,
                   match.region.size() == 1 ? first : first + "..." + nodes[match.region.back()].name,
                   path.empty() ? "" : strformat(" (torch module {})", path));
}

// Contracts each match to one node. Returns, for each node, the first node of its region, or itself if it is in none.
std::vector<int> contract(const ModelNodes& nodes, const std::vector<Match>& matches) {
  std::vector<int> heads(nodes.size());
  std::iota(heads.begin(), heads.end(), 0);
  std::vector<const Match*> owners(nodes.size());
  for (const Match& match : matches) {
    for (const int i : match.region) {
      if (owners[i] != nullptr) {
        fail("--plugin: {} and {} overlap at '{}'; narrow one with @where", describe(nodes, *owners[i]),
             describe(nodes, match), nodes[i].name);
      }
      owners[i] = &match;
      heads[i] = match.region.front();
    }
  }
  return heads;
}

void check_no_cycle(const ModelNodes& nodes, const std::vector<Match>& matches) {
  const std::vector<int> heads = contract(nodes, matches);
  std::vector<bool> carved(nodes.size());
  for (const Match& match : matches) carved[match.region.front()] = true;
  std::vector<std::vector<int>> reads(nodes.size());
  for (int i = 0; i < std::ssize(nodes); ++i) {
    for (const int read : nodes[i].reads) {
      // A plugin's reads of fixed nodes make no edge, since it takes its sizes from its own inputs.
      if (heads[read] != heads[i] && !(carved[heads[i]] && nodes[read].fixed)) reads[heads[i]].push_back(heads[read]);
    }
  }
  for (const Match& match : matches) {
    const int head = match.region.front();
    std::vector<int> reader(nodes.size(), -1);
    for (std::vector<int> pending{head}; !pending.empty() && reader[head] < 0;) {
      const int next = pending.back();
      pending.pop_back();
      for (const int read : reads[next]) {
        if (reader[read] >= 0) continue;
        reader[read] = next;
        pending.push_back(read);
      }
    }
    if (reader[head] < 0) continue;
    std::vector<std::string> detour;
    for (int i = reader[head]; i != head; i = reader[i]) detour.push_back(nodes[i].name);
    fail(
        "--plugin: {} would make a cycle, since data leaves it and comes back through {}; take those in, as a span "
        "A...B does",
        describe(nodes, match), first_few(detour));
  }
}

}  // namespace

std::vector<Regions> match_selectors(const ModelNodes& nodes, std::span<const Selector> selectors) {
  std::vector<Regions> found;
  std::vector<Match> matches;
  for (const Selector& selector : selectors) {
    for (const Selector& other : selectors) {
      if (other.name != selector.name || other.space == selector.space) continue;
      fail("--plugin: the name {} is in two namespaces, but each plugin needs its own for its files", selector.name);
    }
    for (const SelectorTarget& target : selector.targets) {
      if (!find_matches(nodes, {.targets = {target}, .where = selector.where, .except = selector.except}).empty())
        continue;
      fail("--plugin '{}' has no match: {}", to_string(selector), explain_miss(nodes, target));
    }
    for (const Region& region : found.emplace_back(find_matches(nodes, selector)))
      matches.push_back({&selector, region});
  }
  check_no_cycle(nodes, matches);
  return found;
}

}  // namespace ingot
