#pragma once

#include <ingot/npz.h>

namespace demo {

// NumPy saves float64, and int64 or int32, unless it is told otherwise. Converts the first to float32, and the others
// to each other. Returns whether it did, and throws if a value is beyond the range of `dtype`.
bool convert(ingot::Array& array, ingot::DType dtype, const std::string& path);

}  // namespace demo
