// Puts the chosen kernels together into a plan: gives every tensor its place, and writes the weights.
#pragma once

#include "base/reporter.h"
#include "compiler/codegen/candidate.h"
#include "compiler/partition.h"

namespace ingot::codegen {

struct CompiledKernel {
  Candidate candidate;
  Bytes binary;
};

// A piece after its passes, with its kernels in the order in which they run.
struct CompiledPiece {
  Piece piece;
  Fusion fusion;
  std::vector<CompiledKernel> kernels;
};

// The most bytes that a stored value can take.
int64_t stored_bytes(const ir::Node& node);

// Completes a partition's outline, which has its requirements. The caller fills in the plan's description.
Plan assemble(Plan outline, std::span<const CompiledPiece> pieces, Reporter& reporter);

}  // namespace ingot::codegen
