// Finds the smallest parts of a model that a plugin could replace without cutting a kernel in two.
#pragma once

#include <vector>

#include "plugins/selectors/selector.h"
#include "profiling/attribution.h"

namespace ingot {

struct ModelPart {
  std::vector<int> kernels;  // Positions in Profile::kernels.
  // The nodes that the kernels are built around, such as a convolution. The first names the part.
  std::vector<int> mains;
  // The main nodes and what is fused with them. It is empty if no selector can take the part alone.
  Region region;
  Cost cost;
};

// Returns the parts in the order of their last kernels. A kernel that has no node is in none.
std::vector<ModelPart> find_model_parts(const Profile& profile);

}  // namespace ingot
