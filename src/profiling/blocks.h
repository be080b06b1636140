// The least parts of a model that a plugin could replace without cutting a kernel in two.
#pragma once

#include <vector>

#include "plugins/selectors/selector.h"
#include "profiling/attribution.h"

namespace ingot {

struct ModelBlock {
  std::vector<int> kernels;  // Positions in Profile::kernels.
  std::vector<int> mains;    // The nodes that they are built around, such as a convolution. The first names the block.
  Region region;             // Those, and what is fused with them. Empty if no selector can take the block alone.
  Cost cost;
};

// In the order of their last kernels. A kernel that has no node is in none.
std::vector<ModelBlock> find_blocks(const Profile& profile);

}  // namespace ingot
