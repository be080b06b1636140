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

// Completes a partition's outline into a plan of one function, whose launches are a chain. The caller fills in the
// plan's description.
Plan assemble(Function outline, std::span<const CompiledPiece> pieces, const Requirements& requirements,
              Reporter& reporter);

}  // namespace ingot::codegen
