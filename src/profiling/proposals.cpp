#include "profiling/proposals.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "compiler/api/plugin.h"
#include "profiling/model_parts.h"

namespace ingot {
namespace {

constexpr double kLeastSaving = 0.02;  // This is a share of the whole profile's time.
constexpr double kNearRoofline = 0.8;
constexpr const char* kNamespace = "custom";

// Parts that one plugin would serve.
struct Group {
  std::string kind;
  std::string what;
  std::string name;  // The plugin's name, before it is made an identifier.
  std::vector<const ModelPart*> parts;
  Cost cost;

  void add(const ModelPart& part) {
    parts.push_back(&part);
    cost.add(part.cost);
  }
  // The most time that a better kernel could save. Without a roofline, that is all of the time.
  double stake() const { return cost.excess_ms + cost.ms - cost.rated_ms; }
};

// "Fused Conv 3x3 stride 2" gives "FusedConv3x3Stride2".
std::string identifier_for(std::string_view words) {
  std::string name;
  bool starts_word = true;
  for (const unsigned char c : words) {
    if (std::isalnum(c) != 0) name += static_cast<char>(starts_word ? std::toupper(c) : c);
    starts_word = std::isalnum(c) == 0;
  }
  return name;
}

std::string spaced(std::vector<std::string> words) {
  std::erase(words, "");
  return join(words, " ");
}

class Proposer {
 public:
  Proposer(const ProfiledModel& model, const RankingOptions& options)
      : model_(model), profile_(model.profile), options_(options), parts_(find_model_parts(profile_)) {
    for (const ModelPart& part : parts_) open_.push_back(&part);
    result_ = {profile_.total_ms(), time_by_module(profile_, options.depth), time_by_class(profile_)};
    for (const TimedKernel& kernel : profile_.kernels) {
      if (kernel.nodes.empty()) result_.unattributed.emplace_back(NamedCost{kernel.label}).cost.add(kernel);
    }
  }

  Proposals run() && {
    take_plugins_in_engine();
    if (!options_.selectors.empty()) price_selectors();
    for (const Group& group : find_candidates()) consider(group);
    for (const auto& [key, group] : rejections_) result_.rejected.push_back(describe(group, "", key.second));
    std::ranges::stable_sort(result_.rejected, std::greater(), [](const Proposal& row) { return row.cost.ms; });
    return std::move(result_);
  }

 private:
  const Origin& main_of(const ModelPart& part) const { return profile_.origins[part.mains.front()]; }

  std::string labels_of(const ModelPart& part) const {
    return join(part.kernels, "; ", [&](int kernel) { return profile_.kernels[kernel].label; });
  }

  Proposal describe(const Group& group, std::string selector, std::string remark) const {
    Proposal proposal{group.kind, group.what, {}, group.cost, std::move(selector), std::move(remark)};
    for (const ModelPart* part : group.parts) {
      std::vector<std::string> modules;
      for (const int kernel : part->kernels) {
        modules.insert(modules.end(), profile_.kernels[kernel].modules.begin(), profile_.kernels[kernel].modules.end());
      }
      proposal.occurrences.push_back({modules.empty() ? main_of(*part).node : describe_modules(modules),
                                      main_of(*part).shapes, labels_of(*part), part->cost});
    }
    return proposal;
  }

  template <class Test>
  void take(Group& group, Test test) {
    for (const ModelPart* part : open_) {
      if (test(*part)) group.add(*part);
    }
    std::erase_if(open_, [&](const ModelPart* part) { return test(*part); });
  }

  // Plugins that no plugins.json lists, and custom kernels, are recognised by their kernels' labels.
  void take_plugins_in_engine() {
    for (const CarvedPlugin& plugin : model_.plugins) {
      Group group{strformat("{}::{}", plugin.space, plugin.name)};
      take(group, [&](const ModelPart& part) {
        return std::ranges::find_first_of(part.mains, plugin.nodes) != part.mains.end();
      });
      result_.in_engine.push_back(describe(group, join(plugin.selectors, " "), ""));
      names_.insert(plugin.name);
    }
    const auto is_external = [&](const ModelPart& part) {
      return std::ranges::any_of(
          part.kernels, [&](int kernel) { return profile_.kernels[kernel].label.starts_with(external::kPluginLabel); });
    };
    std::map<std::string, Group> unlisted;
    for (const ModelPart* part : open_) {
      if (is_external(*part))
        unlisted.try_emplace(main_of(*part).op_type, Group{main_of(*part).op_type}).first->second.add(*part);
    }
    std::erase_if(open_, [&](const ModelPart* part) { return is_external(*part); });
    for (const auto& [name, group] : unlisted) {
      result_.in_engine.push_back(describe(group, "", "not in a plugins.json"));
      names_.insert(name);
    }
  }

  void check_matchable(const Selector& selector) const {
    const auto is_exact = [&](const SelectorTarget& target) {
      const Pattern& pattern = target.first;
      const bool is_node = pattern.kind == Pattern::Kind::name && find_node(profile_.nodes, pattern.words[0]);
      return !target.last && (is_node || pattern.kind == Pattern::Kind::nodes || pattern.kind == Pattern::Kind::module);
    };
    if (profile_.has_edges || std::ranges::all_of(selector.targets, is_exact)) return;
    fail("--plugin '{}' needs the model's classes and edges; pass the fx_nodes.json of `ingot prepare` with --fx-nodes",
         to_string(selector));
  }

  // A kernel counts towards a selector's price if the selector takes the kernel's main operator.
  void price_selectors() {
    for (const Selector& selector : options_.selectors) check_matchable(selector);
    const std::vector<Regions> matches = match_selectors(profile_.nodes, options_.selectors);
    for (size_t i = 0; i < matches.size(); ++i) {
      std::set<int> taken;
      for (const Region& region : matches[i]) taken.insert(region.begin(), region.end());
      const auto is_taken = [&](int node) { return taken.contains(profile_.nodes[node].owner.value_or(node)); };
      Group group{"given", strformat("{} match(es)", matches[i].size())};
      take(group, [&](const ModelPart& part) { return std::ranges::all_of(part.mains, is_taken); });
      std::vector<std::string> remarks;
      Cost cut;
      Cost shed;
      for (const ModelPart& part : parts_) {
        if (std::ranges::count(group.parts, &part) > 0) {
          if (!std::ranges::all_of(part.region, is_taken)) shed.add(part.cost);
        } else if (std::ranges::any_of(part.region, is_taken)) {
          cut.add(part.cost);
        }
      }
      if (cut.kernels > 0)
        remarks.push_back(
            strformat("it takes part of {} other kernel(s), whose {:.4f} ms are not counted", cut.kernels, cut.ms));
      if (shed.kernels > 0)
        remarks.push_back(
            strformat("it leaves out work that is fused into {} of its kernels, which will need kernels of its own",
                      shed.kernels));
      result_.recommended.push_back(describe(group, to_string(options_.selectors[i]), join(remarks, "; ")));
    }
  }

  // Where the shapes are unknown, the kernels' labels stand for them.
  std::vector<Group> find_families() const {
    const bool merged = options_.merge_shape_families;
    std::map<std::string, Group> families;
    for (const ModelPart* part : open_) {
      const Origin& main = main_of(*part);
      const std::string kind = spaced({main.op_type, main.window});
      std::string key = kind;
      if (!merged) {
        for (const int node : part->region) {
          const Origin& origin = profile_.origins[node];
          key += "\n" + spaced({origin.op_type, origin.window, origin.shapes});
        }
        if (main.shapes.empty()) key += "\n" + labels_of(*part);
      }
      key += part->region.empty() ? "\n" : "";
      const auto count =
          std::ranges::count(part->mains, main.op_type, [&](int node) { return profile_.origins[node].op_type; });
      const std::string times = count > 1 ? strformat("{} x", count) : "";
      const Group empty{merged ? "merged" : "static", merged ? kind : spaced({times, kind, main.shapes}),
                        "Fused " + kind};
      families.try_emplace(key, empty).first->second.add(*part);
    }
    std::vector<Group> groups;
    for (auto& entry : families) groups.push_back(std::move(entry.second));
    return groups;
  }

  bool is_worth_a_kernel(const Group& group) const { return group.stake() >= kLeastSaving * result_.total_ms; }

  std::vector<Group> find_candidates() {
    std::vector<Group> candidates;
    std::map<std::string, Group> rest;
    for (Group& family : find_families()) {
      const std::string& op = main_of(*family.parts[0]).op_type;
      if (family.parts[0]->region.empty()) {
        reject(family, op, "no selector can take it alone");
      } else if (family.cost.roofline_share() >= kNearRoofline) {
        reject(family, op, strformat("at {:.0f}% of the roofline or more already", 100 * kNearRoofline));
      } else if (is_worth_a_kernel(family)) {
        candidates.push_back(std::move(family));
      } else {
        Group& pool = rest.try_emplace(op, Group{"dynamic", op + ", the other shapes", "Any " + op}).first->second;
        for (const ModelPart* part : family.parts) pool.add(*part);
      }
    }
    const auto families = std::ssize(candidates);
    for (auto& [op, pool] : rest) {
      std::ranges::sort(pool.parts);
      if (is_worth_a_kernel(pool)) {
        candidates.push_back(std::move(pool));
      } else {
        reject(pool, op, strformat("could save under {:.0f}% of the time", 100 * kLeastSaving));
      }
    }
    // A kernel for one shape comes before one for many, which is more work and seldom as fast.
    std::ranges::stable_sort(candidates.begin(), candidates.begin() + families, std::greater(), &Group::stake);
    std::ranges::stable_sort(candidates.begin() + families, candidates.end(), std::greater(), &Group::stake);
    return candidates;
  }

  // Groups with one name and one reason share a row.
  void reject(const Group& group, const std::string& what, const std::string& reason) {
    Group& row = rejections_.try_emplace({what, reason}, Group{"", what}).first->second;
    for (const ModelPart* part : group.parts) row.add(*part);
  }

  // A selector by class or by function may have matches that these nodes don't show, inside a plugin or where only
  // origins are known. In those cases the selector is made from paths and names alone.
  Selector selector_of(const Group& group) const {
    ModelNodes nodes = profile_.nodes;
    if (!profile_.has_edges || !result_.in_engine.empty()) {
      for (ModelNode& node : nodes) {
        node.function.clear();
        for (ModuleCall& module : node.modules) module.type.clear();
      }
    }
    Regions regions;
    for (const ModelPart* part : group.parts) regions.push_back(part->region);
    Selector selector = selector_for(nodes, regions);
    selector.space = kNamespace;
    selector.name = identifier_for(group.name);
    for (int number = 2; names_.contains(selector.name); ++number)
      selector.name = strformat("{}No{}", identifier_for(group.name), number);
    return selector;
  }

  void consider(const Group& group) {
    if (!options_.selectors.empty()) return reject(group, group.what, "worth a kernel, but left out by --plugin");
    // --top counts each kind separately, or the static plugins would crowd out the dynamic ones.
    if (std::ranges::count(result_.recommended, group.kind, &Proposal::kind) == options_.top)
      return reject(group, group.what, strformat("worth a kernel, but past --top {}", options_.top));
    chosen_.push_back(selector_of(group));
    try {
      match_selectors(profile_.nodes, chosen_);
    } catch (const Error& error) {
      chosen_.pop_back();
      return reject(group, group.what, error.what());
    }
    names_.insert(chosen_.back().name);
    result_.recommended.push_back(describe(group, to_string(chosen_.back()), ""));
  }

  const ProfiledModel& model_;
  const Profile& profile_;
  const RankingOptions& options_;
  const std::vector<ModelPart> parts_;
  std::vector<const ModelPart*> open_;  // The parts that are in no row yet.
  std::map<std::pair<std::string, std::string>, Group> rejections_;
  std::vector<Selector> chosen_;
  std::set<std::string> names_;  // The plugins' names that are taken.
  Proposals result_;
};

void note_what_is_unknown(const Profile& profile, const RankingOptions& options, Reporter& reporter) {
  if (std::ranges::none_of(profile.kernels, [](const TimedKernel& kernel) { return kernel.roofline.has_value(); })) {
    reporter.note("this profile has no roofline, so candidates are ranked by their time alone");
  }
  if (!profile.has_edges && options.selectors.empty()) {
    reporter.note(
        "without the fx_nodes.json of `ingot prepare`, a selector takes each kernel's main operator, and not what is "
        "fused with it; see --fx-nodes");
  }
  if (options.merge_shape_families &&
      std::ranges::all_of(profile.origins, [](const Origin& origin) { return origin.shapes.empty(); })) {
    reporter.note("kernel sizes and strides are unknown, so families are merged by operator alone; see --onnx");
  }
}

}  // namespace

Proposals rank_proposals(const ProfiledModel& model, const RankingOptions& options, Reporter& reporter) {
  note_what_is_unknown(model.profile, options, reporter);
  return Proposer(model, options).run();
}

}  // namespace ingot
