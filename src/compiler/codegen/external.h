// The kernels of External nodes: building their code, and checking their launches against it.
#pragma once

#include "compiler/codegen/candidate.h"
#include "compiler/ir/external.h"
#include "compiler/toolchain/toolchain.h"

namespace ingot::codegen {

// Returns the text that the toolchain compiles to get one kernel out of a user's CUDA or C++ source.
std::string source_for(std::string_view users_source, const std::string& entry, Backend backend);

// One candidate for each launch, with its binary.
std::vector<Candidate> generate_external(const Job& job, const Toolchain& toolchain);

}  // namespace ingot::codegen
