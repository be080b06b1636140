// `ingot propose`: which parts of a model are worth a kernel of one's own.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "workflow/profiles/attribution.h"
#include "workflow/profiles/profile_files.h"
#include "workflow/selectors/selector.h"

namespace ingot {

struct ProposeOptions {
  ProfileFiles files;
  std::vector<Selector> selectors;  // To price, in place of recommending any.
  bool merge_shape_families = false;
  int top = 5;
  int depth = 5;
  std::filesystem::path script;  // For --emit-prepare, with the next. Both may be empty.
  std::filesystem::path model;
};

// One place where a plugin would go.
struct Site {
  std::string modules;  // Else its nodes.
  std::string shapes;
  std::string kernels;
  Cost cost;
};

struct Proposal {
  std::string kind;  // "static", "merged", "dynamic" or "given"; for a plugin in the engine, its name.
  std::string what;  // "Conv 3x3 stride 2 [1,32,56,56]->[1,64,28,28]"
  std::vector<Site> sites;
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

// It writes no script if it recommends nothing.
Proposals propose(const ProposeOptions& options, Reporter& reporter);

}  // namespace ingot
