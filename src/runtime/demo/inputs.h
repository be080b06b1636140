#pragma once

#include <ingot/npz.h>

namespace demo {

// NumPy saves floats as float64, and integers as int64 or int32, unless it is told otherwise. This converts float64 to
// float32, and either integer type to the other. It returns whether it did, and throws if a value is beyond the range
// of `dtype`.
bool convert(ingot::Array& array, ingot::DType dtype, const std::string& path);

}  // namespace demo
