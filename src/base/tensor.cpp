#include "base/tensor.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

#include "base/error.h"

namespace ingot {
namespace {

// Narrows to a float by rounding to odd. That avoids double rounding when the result is then rounded to 16 bits.
float narrow_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (!std::isfinite(nearest) || nearest == value || (std::bit_cast<uint32_t>(nearest) & 1) != 0) return nearest;
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  return std::nextafter(nearest, value > nearest ? kInfinity : -kInfinity);
}

// A cast, except that floats outside an integer type saturate and NaN gives 0, where C++ leaves both undefined.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);
}

template <class To, class From>
void fill_as(Tensor& tensor, std::span<const From> values) {
  std::ranges::transform(values, tensor.mutable_values<To>().begin(), convert<To, From>);
}

template <class From>
Tensor from_values(DType dtype, Dims dims, std::span<const From> values) {
  Tensor tensor(dtype, std::move(dims));
  if (tensor.count() != std::ssize(values)) {
    fail("shape {} takes {} values, but got {}", to_string(tensor.dims()), tensor.count(), values.size());
  }
  const auto fill_halves = [&](uint16_t (*encode)(float)) {
    std::ranges::transform(values, tensor.mutable_values<uint16_t>().begin(),
                           [&](From value) { return encode(narrow_to_odd(static_cast<double>(value))); });
  };
  switch (dtype) {
    case DType::f16: fill_halves(float_to_f16); break;
    case DType::bf16: fill_halves(float_to_bf16); break;
    case DType::f32: fill_as<float>(tensor, values); break;
    case DType::f64: fill_as<double>(tensor, values); break;
    case DType::i8: fill_as<int8_t>(tensor, values); break;
    case DType::i16: fill_as<int16_t>(tensor, values); break;
    case DType::i32: fill_as<int32_t>(tensor, values); break;
    case DType::i64: fill_as<int64_t>(tensor, values); break;
    case DType::u8: fill_as<uint8_t>(tensor, values); break;
    case DType::u16: fill_as<uint16_t>(tensor, values); break;
    case DType::u32: fill_as<uint32_t>(tensor, values); break;
    case DType::u64: fill_as<uint64_t>(tensor, values); break;
    case DType::boolean: fill_as<bool>(tensor, values); break;
  }
  return tensor;
}

template <class To>
To element_at(const Tensor& tensor, int64_t position) {
  INGOT_CHECK(position >= 0 && position < tensor.count());
  switch (tensor.dtype()) {
    case DType::f16: return convert<To>(f16_to_float(tensor.values<uint16_t>()[position]));
    case DType::bf16: return convert<To>(bf16_to_float(tensor.values<uint16_t>()[position]));
    case DType::f32: return convert<To>(tensor.values<float>()[position]);
    case DType::f64: return convert<To>(tensor.values<double>()[position]);
    case DType::i8: return convert<To>(tensor.values<int8_t>()[position]);
    case DType::i16: return convert<To>(tensor.values<int16_t>()[position]);
    case DType::i32: return convert<To>(tensor.values<int32_t>()[position]);
    case DType::i64: return convert<To>(tensor.values<int64_t>()[position]);
    case DType::u8: return convert<To>(tensor.values<uint8_t>()[position]);
    case DType::u16: return convert<To>(tensor.values<uint16_t>()[position]);
    case DType::u32: return convert<To>(tensor.values<uint32_t>()[position]);
    case DType::u64: return convert<To>(tensor.values<uint64_t>()[position]);
    case DType::boolean: return convert<To>(tensor.values<uint8_t>()[position] != 0);
  }
  __builtin_unreachable();  // The constructors refuse any other dtype.
}

}  // namespace

int64_t element_count(std::span<const int64_t> dims) {
  int64_t count = 1;
  bool overflows = false;
  for (const int64_t dim : dims) {
    if (dim < 0) fail("shape [{}] has a negative dimension", join(dims, ","));
    if (dim > 0) overflows |= __builtin_mul_overflow(count, dim, &count);
  }
  if (std::ranges::find(dims, 0) != dims.end()) return 0;
  if (overflows) fail("shape [{}] has too many elements", join(dims, ","));
  return count;
}

int64_t byte_size(DType dtype, std::span<const int64_t> dims) {
  int64_t size = 0;
  if (__builtin_mul_overflow(element_count(dims), size_of(dtype), &size)) {
    fail("shape [{}] has too many elements", join(dims, ","));
  }
  return size;
}

std::string to_string(const Dims& dims) { return "[" + join(dims, ",") + "]"; }

Tensor::Tensor(DType dtype, Dims dims)
    : dtype_(dtype),
      dims_(std::move(dims)),
      count_(element_count(dims_)),
      bytes_(Bytes::allocate(byte_size(dtype, dims_))) {}

Tensor::Tensor(DType dtype, Dims dims, Bytes bytes)
    : dtype_(dtype), dims_(std::move(dims)), count_(element_count(dims_)), bytes_(std::move(bytes)) {
  const int64_t size = byte_size(dtype, dims_);
  if (bytes_.size() != static_cast<size_t>(size)) {
    fail("{} {} takes {} bytes, but got {}", name_of(dtype), to_string(dims_), size, bytes_.size());
  }
  if (reinterpret_cast<uintptr_t>(bytes_.data()) % size_of(dtype) != 0) bytes_ = Bytes::copy_of(bytes_.text());
}

Tensor Tensor::from_doubles(DType dtype, Dims dims, std::span<const double> values) {
  return from_values(dtype, std::move(dims), values);
}

Tensor Tensor::from_integers(DType dtype, Dims dims, std::span<const int64_t> values) {
  return from_values(dtype, std::move(dims), values);
}

double Tensor::double_at(int64_t position) const { return element_at<double>(*this, position); }
int64_t Tensor::integer_at(int64_t position) const { return element_at<int64_t>(*this, position); }

const Tensor* find_tensor(const NamedTensors& tensors, std::string_view name) {
  const auto found = std::ranges::find(tensors, name, &NamedTensor::name);
  return found == tensors.end() ? nullptr : &found->tensor;
}

}  // namespace ingot
