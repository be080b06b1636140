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

struct CompiledFunction {
  Function outline;
  std::vector<CompiledPiece> pieces;
};

// Completes the outlines into a plan, in which each function's launches are a chain. `narrow_state` is that of Formats.
// The caller fills in the plan's description.
Plan assemble(std::span<const CompiledFunction> functions, std::span<const ir::StateVariable> state,
              const std::map<std::string, DType>& narrow_state, const Requirements& requirements, Reporter& reporter);

}  // namespace ingot::codegen
