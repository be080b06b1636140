// A plan, less its weights' data, as the FlatBuffer that plan.fbs describes.
#pragma once

#include <string>

#include "runtime/plan.h"

namespace ingot {

std::string encode_plan(const Plan& plan);

// Checks the encoding but not the plan. Kernels point into `bytes`, which must be aligned to 16.
Plan decode_plan(const Bytes& bytes);

}  // namespace ingot
