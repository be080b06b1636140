// How far from the model's own outputs an engine may be, unless the user says otherwise.
#pragma once

#include "base/dtype.h"
#include "compiler/toolchain/target.h"

namespace ingot {

// The limit on the relative L2 error of an output of this dtype. It is 0 for integers and booleans.
double default_error_limit(Precision precision, DType dtype);

}  // namespace ingot
