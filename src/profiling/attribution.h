// Gives a profile's time back to torch modules. A fused kernel's time is never divided: it belongs to all of its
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
  double rated_ms = 0;  // Of those that have a roof.
  double roof_ms = 0;
  double excess_ms = 0;  // Over the roof. A kernel that beats it doesn't make up for one that doesn't.

  void add(const TimedKernel& kernel);
  void add(const Cost& other);
  // Nothing unless most of the time has a roof.
  std::optional<double> roof_share() const;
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
