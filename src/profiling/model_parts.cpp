#include "profiling/model_parts.h"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/api/plugin.h"

namespace ingot {
namespace {

// Ranks an operator as the main one of a kernel. Matmuls and convolutions come before reductions, and those before
// elementwise work, which is fused into either.
int weight_of(const TimedKernel& kernel, const std::string& op) {
  const auto has_any = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(words, [&](std::string_view word) { return op.find(word) != std::string::npos; });
  };
  if (kernel.label.starts_with(external::kPluginLabel) ||
      has_any({"Attention", "Conv", "Einsum", "Gemm", "GRU", "LSTM", "MatMul", "RNN"}))
    return 2;
  const bool reduces = has_any({"Normalization", "Pool", "Reduce", "Softmax", "ArgM", "CumSum", "Scatter", "TopK"});
  return reduces && op != "BatchNormalization" ? 1 : 0;
}

// Adds every node on a path between two members, so that no data leaves the region and comes back.
Region closure_of(const ModelNodes& nodes, const std::vector<int>& members) {
  Region region = region_of(nodes, members);
  for (Region before; !region.empty() && region != before;) {
    before = region;
    std::set<int> after(region.begin(), region.end());
    for (int i = region.front(); i < region.back(); ++i) {
      if (!nodes[i].fixed && std::ranges::any_of(nodes[i].reads, [&](int read) { return after.contains(read); }))
        after.insert(i);
    }
    std::set<int> between(region.begin(), region.end());
    for (int i = region.back(); i > region.front(); --i) {
      if (!between.contains(i)) continue;
      for (const int read : nodes[i].reads) {
        if (after.contains(read)) between.insert(read);
      }
    }
    region = region_of(nodes, std::vector(between.begin(), between.end()));
  }
  return region;
}

class PartFinder {
 public:
  explicit PartFinder(const Profile& profile) : profile_(profile), units_(profile.nodes.size(), -1) {
    for (int k = 0; k < std::ssize(profile.kernels); ++k) {
      for (const int node : profile.kernels[k].nodes) {
        const Region call = region_of(profile.nodes, {&node, 1});
        for (const int member : call) units_[member] = call.front();
        units_[node] = call.empty() ? node : call.front();
        homes_[units_[node]] = k;
      }
    }
  }

  std::vector<ModelPart> run() {
    std::map<int, ModelPart> by_last_kernel;
    for (int k = 0; k < std::ssize(profile_.kernels); ++k) {
      if (profile_.kernels[k].nodes.empty()) continue;
      ModelPart& part = by_last_kernel[leader_of(k)];
      part.kernels.push_back(k);
      part.cost.add(profile_.kernels[k]);
      for (const int node : profile_.kernels[k].nodes) users_[units_[node]].insert(leader_of(k));
    }
    std::vector<ModelPart> parts;
    for (auto& [leader, part] : by_last_kernel) {
      find_region(leader, part);
      parts.push_back(std::move(part));
    }
    return parts;
  }

 private:
  int weight(int kernel, int node) const {
    const ModelNode& own = profile_.nodes[node];
    return own.fixed ? -1 : weight_of(profile_.kernels[kernel], own.op_type);
  }

  // Returns the kernel whose part this one joins. A kernel that finishes no unit, such as a copy or a partial sum,
  // joins the kernel that finishes its highest-ranked unit.
  int leader_of(int kernel) const {
    const std::vector<int>& nodes = profile_.kernels[kernel].nodes;
    if (std::ranges::any_of(nodes, [&](int node) { return homes_.at(units_[node]) == kernel; })) return kernel;
    return leader_of(homes_.at(units_[std::ranges::max(nodes, {}, [&](int node) { return weight(kernel, node); })]));
  }

  void find_region(int leader, ModelPart& part) const {
    std::map<int, int> weights;  // The rank of each node whose unit the part finishes.
    std::vector<int> alone;
    for (const int kernel : part.kernels) {
      for (const int node : profile_.kernels[kernel].nodes) {
        const bool shared = users_.at(units_[node]).size() > 1;
        if (!shared) alone.push_back(node);
        if (homes_.at(units_[node]) == leader)
          weights[node] = 2 * weight(kernel, node) + (shared && weight(kernel, node) == 0 ? -1 : 0);
      }
    }
    const int most = std::ranges::max_element(weights, {}, [](const auto& entry) { return entry.second; })->second;
    for (const auto& [node, own] : weights) {
      if (own == most) part.mains.push_back(node);
    }
    // Without edges there is no telling whether a set of nodes can be cut out of the model. So a part keeps only one
    // main node, or all the matmuls and convolutions of one kernel.
    if (!profile_.has_edges) {
      if (most < 4) part.mains.erase(part.mains.begin(), part.mains.end() - 1);
      part.region = region_of(profile_.nodes, part.mains);
      return;
    }
    alone.insert(alone.end(), part.mains.begin(), part.mains.end());
    const auto is_anothers = [&](int node) {
      return units_[node] >= 0 && leader_of(homes_.at(units_[node])) != leader;
    };
    for (const std::vector<int>& members : {alone, part.mains}) {
      part.region = closure_of(profile_.nodes, members);
      if (std::ranges::none_of(part.region, is_anothers)) return;
    }
    part.region.clear();
  }

  const Profile& profile_;
  // A unit is the nodes of one call of a torch function. This gives each node's unit, by the unit's first node.
  std::vector<int> units_;
  std::map<int, int> homes_;            // For each unit, the last kernel that computes some of it.
  std::map<int, std::set<int>> users_;  // For each unit, the parts that compute some of it, by their last kernels.
};

}  // namespace

std::vector<ModelPart> find_model_parts(const Profile& profile) { return PartFinder(profile).run(); }

}  // namespace ingot
