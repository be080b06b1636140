#include "driver/inputs/input_arrays.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/npz.h"
#include "compiler/api/model.h"

namespace ingot {
namespace {

bool is_integer(DType dtype) { return is_signed_integer(dtype) || is_unsigned_integer(dtype); }

Tensor cast(const Tensor& tensor, DType dtype) {
  if (is_float(dtype)) {
    std::vector<double> values(tensor.count());
    for (int64_t i = 0; i < tensor.count(); ++i) values[i] = tensor.double_at(i);
    return Tensor::from_doubles(dtype, tensor.dims(), values);
  }
  std::vector<int64_t> values(tensor.count());
  for (int64_t i = 0; i < tensor.count(); ++i) values[i] = tensor.integer_at(i);
  return Tensor::from_integers(dtype, tensor.dims(), values);
}

}  // namespace

bool is_convertible(DType from, DType to) {
  return from == to || (is_float(from) && is_float(to)) || (is_integer(from) && is_integer(to));
}

Tensor converted(const NamedTensor& array, DType dtype) {
  const Tensor& given = array.tensor;
  if (given.dtype() == dtype) return given;
  INGOT_CHECK(is_convertible(given.dtype(), dtype));
  Tensor result = cast(given, dtype);
  for (int64_t i = 0; i < given.count(); ++i) {
    const double before = given.double_at(i);
    const double after = result.double_at(i);
    // Comparing integers as doubles is exact enough here: one that wraps changes by far more than a double's rounding.
    if (is_float(dtype) ? std::isinf(after) && !std::isinf(before) : after != before) {
      fail("'{}' is {}, and its element {} is {}, which the model's {} can't hold", array.name, name_of(given.dtype()),
           i, before, name_of(dtype));
    }
  }
  return result;
}

std::string conversion_note(std::string_view name, std::string_view label, DType from, DType to) {
  return strformat("'{}' in {} is {}, and is converted to the model's {}", name, label, name_of(from), name_of(to));
}

NamedTensors read_inputs(const onnx::Model& model, const std::filesystem::path& npz, Reporter& reporter,
                         MissingInputs missing) {
  std::vector<onnx::DeclaredValue> inputs = model.description().inputs;
  if (missing == MissingInputs::skip) {
    const std::vector<std::string> stored = list_npz(npz);
    std::erase_if(inputs, [&](const auto& input) { return std::ranges::count(stored, input.name) == 0; });
  }
  std::vector<std::string> names(inputs.size());
  std::ranges::transform(inputs, names.begin(), &onnx::DeclaredValue::name);
  NamedTensors arrays = read_npz(npz, names);
  for (size_t i = 0; i < arrays.size(); ++i) {
    const DType given = arrays[i].tensor.dtype();
    const DType wanted = inputs[i].dtype.value_or(given);
    // A type that can't be converted is left for the import to refuse, whose message also gives the shapes.
    if (given == wanted || !is_convertible(given, wanted)) continue;
    try {
      arrays[i].tensor = converted(arrays[i], wanted);
    } catch (const Error& error) {
      fail("{}: {}", npz.string(), error.what());
    }
    reporter.note(conversion_note(names[i], npz.string(), given, wanted));
  }
  return arrays;
}

}  // namespace ingot
