// Ranks the parts of a profiled model by what a hand-written kernel could save.
#pragma once

#include <string>
#include <vector>

#include "plugins/selectors/selector.h"
#include "profiling/attribution.h"
#include "profiling/profile_files.h"

namespace ingot {

struct RankingOptions {
  std::vector<Selector> selectors;  // If there are any, they are priced, and nothing is recommended.
  bool merge_shape_families = false;
  int top = 5;
  int depth = 5;
};

// One place where a plugin would go.
struct Occurrence {
  std::string modules;  // Its torch modules, or its main node if none is known.
  std::string shapes;
  std::string kernels;
  Cost cost;
};

struct Proposal {
  std::string kind;  // "static", "merged", "dynamic" or "given"; for a plugin in the engine, its name.
  std::string what;  // "Conv 3x3 stride 2 [1,32,56,56]->[1,64,28,28]"
  std::vector<Occurrence> occurrences;
  Cost cost;
  std::string selector;  // As `prepare --plugin` takes it. Empty for one that is rejected.
  std::string remark;    // Why it is rejected, or what its price leaves out.
};

// The four groups of kernels add up to the total.
struct Proposals {
  double total_ms = 0;
  std::vector<NamedCost> modules;
  std::vector<NamedCost> classes;
  std::vector<Proposal> recommended;
  std::vector<Proposal> in_engine;
  std::vector<Proposal> rejected;
  std::vector<NamedCost> unattributed;  // Each kernel that has no node.
};

Proposals rank_proposals(const ProfiledModel& model, const RankingOptions& options, Reporter& reporter);

}  // namespace ingot
