#pragma once

#include <set>
#include <string>
#include <vector>

namespace ingot::farm {

struct Offer {
  std::set<std::string> hardware;  // As `hardware_of` names it.
  std::string device;              // The GPU's name, or empty.
};

// Returns the offer for these arch specs, which this machine must be able to run. With no specs, it offers all that the
// machine can run.
Offer find_offer(const std::vector<std::string>& specs);

}  // namespace ingot::farm
