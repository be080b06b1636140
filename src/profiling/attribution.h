// Attributes a profile's time to torch modules. A fused kernel's time is never divided: it belongs to all of its
// modules.
#pragma once

#include <string>
#include <vector>

#include "profiling/profile.h"

namespace ingot {

constexpr const char* kUnattributed = "unattributed";

// Sums over some kernels.
struct Cost {
  int kernels = 0;
  double ms = 0;
  double rated_ms = 0;  // The time of the kernels that have a roofline.
  double roofline_ms = 0;
  // The time above the roofline. A kernel that beats its roofline doesn't make up for one that doesn't.
  double excess_ms = 0;

  void add(const TimedKernel& kernel);
  void add(const Cost& other);
  // Returns the share of the roofline that the kernels reach, or nothing unless most of their time has one.
  std::optional<double> roofline_share() const;
};

struct NamedCost {
  std::string name;
  Cost cost;
};

// The innermost module that holds all of these.
std::string common_module(const std::vector<std::string>& paths);

// "layer1.0.{conv2, bn2, forward}", where `forward` is a module's own code, beside that of its children.
std::string describe_modules(const std::vector<std::string>& paths);

// Slowest first, and then kUnattributed, so that the rows add up to the whole. Paths are cut to `depth` names.
std::vector<NamedCost> time_by_module(const Profile& profile, int depth);
std::vector<NamedCost> time_by_class(const Profile& profile);

}  // namespace ingot
