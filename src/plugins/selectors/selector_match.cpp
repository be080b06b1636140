#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <set>

#include "plugins/selectors/selector.h"

namespace ingot {
namespace {

using Kind = Pattern::Kind;
using Marks = std::vector<bool>;

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool is_heavy(const ModelNode& node) {
  return is_among(node.op_type,
                  {"Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "GRU", "LSTM", "MatMul", "RNN"});
}

bool only_rearranges(const ModelNode& node) {
  return is_among(node.op_type,
                  {"Cast", "CastLike", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"});
}

bool is_free(const ModelNode& node) { return !node.fixed && !node.owner; }

bool fits(const std::string& glob, const std::string& path) { return fnmatch(glob.c_str(), path.c_str(), 0) == 0; }

// Returns the shortest prefix of a dotted path that fits the glob.
std::optional<std::string> fitting_start(const std::string& glob, const std::string& path) {
  for (size_t dot = 0; dot != std::string::npos;) {
    dot = path.find('.', dot + 1);
    if (fits(glob, path.substr(0, dot))) return path.substr(0, dot);
  }
  return std::nullopt;
}

bool is_class(const ModuleCall& module, const std::string& name) {
  return module.type == name || module.type.ends_with("." + name);
}

class Matcher {
 public:
  explicit Matcher(const ModelNodes& nodes) : nodes_(nodes), readers_(nodes.size()) {
    for (int i = 0; i < std::ssize(nodes); ++i) {
      for (const int read : nodes[i].reads) readers_[read].push_back(i);
    }
  }

  Regions find(const SelectorTarget& target) const {
    return target.last ? spans(find(target.first), find(*target.last)) : find(target.first);
  }

 private:
  // Nodes with the same key form a region. `keys_of` gives those of a node.
  template <class Key, class KeysOf>
  Regions group(KeysOf keys_of) const {
    std::map<Key, Region> groups;
    for (int i = 0; i < std::ssize(nodes_); ++i) {
      if (!is_free(nodes_[i])) continue;
      for (const Key& key : keys_of(nodes_[i], i)) groups[key].push_back(i);
    }
    std::set<Region> regions;
    for (const auto& entry : groups) regions.insert(region_of(nodes_, entry.second));
    return {regions.begin(), regions.end()};
  }

  template <class Test>
  Regions each_node(Test test) const {
    return group<int>([&](const ModelNode& node, int i) { return test(node) ? std::vector{i} : std::vector<int>(); });
  }

  Regions of_class(const std::string& name) const {
    return group<ModuleCall>([&](const ModelNode& node, int /*position*/) {
      std::vector<ModuleCall> calls = node.modules;
      std::erase_if(calls, [&](const ModuleCall& module) { return !is_class(module, name); });
      return calls;
    });
  }

  // A container such as a ModuleList has a path, but is never called.
  Regions of_module(const std::string& glob) const {
    return group<ModuleCall>([&](const ModelNode& node, int /*position*/) -> std::vector<ModuleCall> {
      for (const ModuleCall& module : node.modules) {
        const std::optional<std::string> start = module.path.empty() ? std::nullopt : fitting_start(glob, module.path);
        if (start) return {*start == module.path ? module : ModuleCall{*start}};
      }
      return {};
    });
  }

  Regions find(const Pattern& pattern) const {
    const std::string& word = pattern.words.at(0);
    if (pattern.kind == Kind::module) return of_module(word);
    if (pattern.kind == Kind::around) return around(of_class(word));
    if (pattern.kind == Kind::call) {
      return each_node([&](const ModelNode& node) { return node.function == unqualified(word); });
    }
    if (pattern.kind == Kind::name && !find_node(nodes_, word)) {
      const Regions classes = of_class(word);
      return classes.empty() ? each_node([&](const ModelNode& node) { return node.op_type == word; }) : classes;
    }
    std::vector<int> listed;
    for (const std::string& name : pattern.words) {
      const std::optional<int> position = find_node(nodes_, name);
      if (!position) return {};
      listed.push_back(*position);
    }
    const Region region = region_of(nodes_, listed);
    return region.empty() ? Regions() : Regions{region};
  }

  // Marks these nodes and all that their data flows to, or comes from. Reading only a tensor's size doesn't count as a
  // flow.
  Marks reach(const Region& from, bool forwards) const {
    Marks reached(nodes_.size());
    for (std::vector<int> pending = from; !pending.empty();) {
      const int next = pending.back();
      pending.pop_back();
      if (reached[next] || !is_free(nodes_[next])) continue;
      reached[next] = true;
      const std::vector<int>& others = forwards ? readers_[next] : nodes_[next].reads;
      pending.insert(pending.end(), others.begin(), others.end());
    }
    return reached;
  }

  // Adds every node that lies on a path between two nodes of the region.
  Region filled(const Region& ends) const {
    const Marks after = reach(ends, true);
    const Marks before = reach(ends, false);
    std::vector<int> between;
    for (int i = 0; i < std::ssize(nodes_); ++i) {
      if (after[i] && before[i]) between.push_back(i);
    }
    return region_of(nodes_, between);
  }

  // Pairs the starts of spans with their ends. Each start picks the earliest end that it feeds, and an end that several
  // pick keeps the latest of them.
  Regions spans(const Regions& firsts, const Regions& lasts) const {
    std::map<const Region*, const Region*> pairs;
    for (const Region& first : firsts) {
      const Marks fed = reach(first, true);
      const auto last = std::ranges::find_if(lasts, [&](const Region& region) {
        return region.back() > first.back() && std::ranges::any_of(region, [&](int i) { return fed[i]; });
      });
      if (last != lasts.end()) pairs[&*last] = &first;
    }
    Regions regions;
    for (const auto& [last, first] : pairs) {
      Region ends = *first;
      ends.insert(ends.end(), last->begin(), last->end());
      regions.push_back(filled(ends));
    }
    return regions;
  }

  // Whether the node, with the rest of its call, only rearranges a tensor that the region alone reads, or one that the
  // region gives.
  bool clings_to(int position, const Region& region) const {
    const Region call = region_of(nodes_, {&position, 1});
    const auto inside = [&](int i) {
      return std::ranges::binary_search(region, i) || std::ranges::binary_search(call, i);
    };
    const auto all_inside = [&](const std::vector<int>& others) {
      const auto free = std::ranges::count_if(others, [&](int i) { return is_free(nodes_[i]); });
      return free > 0 && free == std::ranges::count_if(others, inside);
    };
    return std::ranges::all_of(call, [&](int i) { return only_rearranges(nodes_[i]); }) &&
           (std::ranges::all_of(call, [&](int i) { return all_inside(readers_[i]); }) ||
            std::ranges::all_of(call, [&](int i) { return all_inside(nodes_[i].reads); }));
  }

  Regions around(const Regions& matches) const {
    Regions regions;
    Marks taken(nodes_.size());
    for (Region heavy : matches) {
      std::erase_if(heavy, [&](int i) { return !is_heavy(nodes_[i]); });
      if (heavy.empty()) continue;
      for (const int i : regions.emplace_back(filled(heavy))) taken[i] = true;
    }
    for (Region& region : regions) {
      for (std::vector<int> pending = region; !pending.empty();) {
        std::vector<int> neighbours = nodes_[pending.back()].reads;
        neighbours.insert(neighbours.end(), readers_[pending.back()].begin(), readers_[pending.back()].end());
        pending.pop_back();
        for (const int other : neighbours) {
          if (taken[other] || !is_free(nodes_[other]) || !clings_to(other, region)) continue;
          for (const int i : region_of(nodes_, {&other, 1})) {
            taken[i] = true;
            region.insert(std::ranges::lower_bound(region, i), i);
            pending.push_back(i);
          }
        }
      }
    }
    return regions;
  }

  const ModelNodes& nodes_;
  std::vector<std::vector<int>> readers_;
};

}  // namespace

Region region_of(const ModelNodes& nodes, std::span<const int> positions) {
  std::set<int> members;
  std::set<int> calls;
  for (const int position : positions) {
    const int outer = nodes.at(position).owner.value_or(position);
    if (nodes[outer].fixed) continue;
    members.insert(outer);
    if (nodes[outer].call >= 0) calls.insert(nodes[outer].call);
  }
  for (int i = 0; i < std::ssize(nodes); ++i) {
    if (is_free(nodes[i]) && calls.contains(nodes[i].call)) members.insert(i);
  }
  return {members.begin(), members.end()};
}

ModuleCall module_of(const ModelNodes& nodes, const Region& region) {
  std::vector<ModuleCall> common = nodes.at(region.at(0)).modules;
  for (const int i : region) common.erase(std::ranges::mismatch(common, nodes[i].modules).in1, common.end());
  ModuleCall module = common.empty() ? ModuleCall() : common.back();
  // A container such as a ModuleList is never called, so it isn't among a node's modules. It shows as a longer common
  // prefix of their paths.
  std::string shared = nodes[region[0]].modules.back().path + ".";
  for (const int i : region) {
    const std::string path = nodes[i].modules.back().path + ".";
    shared.erase(std::ranges::mismatch(shared, path).in1, shared.end());
  }
  shared.resize(shared.find('.') == std::string::npos ? 0 : shared.rfind('.'));
  return shared.size() > module.path.size() ? ModuleCall{shared} : module;
}

Regions find_matches(const ModelNodes& nodes, const Selector& selector) {
  const Matcher matcher(nodes);
  std::set<Region> matches;
  for (const SelectorTarget& target : selector.targets) {
    for (Region& region : matcher.find(target)) {
      const std::string path = module_of(nodes, region).path;
      const auto covers = [&](const std::string& glob) { return fitting_start(glob, path).has_value(); };
      const bool wanted = selector.where.empty() || std::ranges::any_of(selector.where, covers);
      if (wanted && std::ranges::none_of(selector.except, covers)) matches.insert(std::move(region));
    }
  }
  return {matches.begin(), matches.end()};
}

}  // namespace ingot
