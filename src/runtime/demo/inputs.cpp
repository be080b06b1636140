#include "inputs.h"

#include <ingot/runtime.h>

#include <cmath>
#include <cstring>
#include <limits>

namespace demo {
namespace {

template <class From, class To>
void convert_values(ingot::Array& array, ingot::DType dtype, const std::string& path) {
  const size_t count = array.data.size() / sizeof(From);
  std::vector<std::byte> data(count * sizeof(To));
  for (size_t i = 0; i < count; ++i) {
    From value{};
    std::memcpy(&value, &array.data[i * sizeof value], sizeof value);
    if (std::isfinite(value) && (value < std::numeric_limits<To>::lowest() || value > std::numeric_limits<To>::max())) {
      throw std::runtime_error(path + ": element " + std::to_string(i) + " of '" + array.name +
                               "' is beyond the range of the engine's " + ingot::dtype_name(dtype));
    }
    const auto result = static_cast<To>(value);
    std::memcpy(&data[i * sizeof result], &result, sizeof result);
  }
  array.dtype = dtype;
  array.data = std::move(data);
}

}  // namespace

bool convert(ingot::Array& array, ingot::DType dtype, const std::string& path) {
  using ingot::DType;
  if (array.dtype == DType::f64 && dtype == DType::f32) {
    convert_values<double, float>(array, dtype, path);
  } else if (array.dtype == DType::i64 && dtype == DType::i32) {
    convert_values<int64_t, int32_t>(array, dtype, path);
  } else if (array.dtype == DType::i32 && dtype == DType::i64) {
    convert_values<int32_t, int64_t>(array, dtype, path);
  } else {
    return false;
  }
  return true;
}

}  // namespace demo
