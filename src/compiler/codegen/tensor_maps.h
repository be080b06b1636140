// The tensor maps through which Hopper's kernels read a Gemm's operands.
#pragma once

#include "compiler/codegen/gemm_problem.h"

namespace ingot::codegen {

// Whether TMA's im2col mode can follow the problem's window, if it has one.
bool within_tma_limits(const GemmProblem& problem);

// Loads this many rows of the GEMM's left operand. For a convolution, it loads them for one tap.
std::string add_data_map(const GemmProblem& problem, int rows, Source& source);
// Loads a rectangle of a 2-D convolution's image.
std::string add_patch_map(const GemmProblem& problem, int width, int height, Source& source);
std::string add_weights_map(const GemmProblem& problem, int columns, Source& source);

}  // namespace ingot::codegen
