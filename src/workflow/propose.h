// `ingot propose`: which parts of a model are worth a kernel of one's own.
#pragma once

#include <filesystem>

#include "profiling/proposals.h"

namespace ingot {

struct ProposeOptions {
  ProfileFiles files;
  RankingOptions ranking;
  std::filesystem::path script;  // The script that --emit-prepare writes, and its default model. Both may be empty.
  std::filesystem::path model;
};

// It writes no script if it recommends nothing.
Proposals propose(const ProposeOptions& options, Reporter& reporter);

}  // namespace ingot
