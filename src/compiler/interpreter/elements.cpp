#include "compiler/interpreter/elements.h"

#include <cmath>
#include <limits>
#include <type_traits>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace ingot::interpreter {
namespace {

// Wrappers for the element types that C++ lacks, and for booleans, since not every byte is a valid bool.
struct Half {
  uint16_t bits;
};
struct BrainFloat {
  uint16_t bits;
};
struct Boolean {
  uint8_t byte;
};

template <class Visit>
void with_element_type(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::f16: return visit(Half{});
    case DType::bf16: return visit(BrainFloat{});
    case DType::f32: return visit(float{});
    case DType::f64: return visit(double{});
    case DType::i8: return visit(int8_t{});
    case DType::i16: return visit(int16_t{});
    case DType::i32: return visit(int32_t{});
    case DType::i64: return visit(int64_t{});
    case DType::u8: return visit(uint8_t{});
    case DType::u16: return visit(uint16_t{});
    case DType::u32: return visit(uint32_t{});
    case DType::u64: return visit(uint64_t{});
    case DType::boolean: return visit(Boolean{});
  }
}

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<From, Half>) {
    return convert<To>(f16_to_float(value.bits));
  } else if constexpr (std::is_same_v<From, BrainFloat>) {
    return convert<To>(bf16_to_float(value.bits));
  } else if constexpr (std::is_same_v<From, Boolean>) {
    return static_cast<To>(value.byte != 0);
  } else if constexpr (std::is_same_v<To, Half>) {
    return {float_to_f16(static_cast<float>(value))};
  } else if constexpr (std::is_same_v<To, BrainFloat>) {
    return {float_to_bf16(static_cast<float>(value))};
  } else if constexpr (std::is_same_v<To, Boolean>) {
    return {value != 0};
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    return value >= static_cast<From>(Limits::max()) ? Limits::max() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <class To, class From>
void convert_all(const From* from, To* to, size_t count) {
  for (size_t i = 0; i < count; ++i) to[i] = convert<To>(from[i]);
}

#if defined(__x86_64__)
// Narrowing a model's weights is the conversion that takes time, and the processor has an instruction for it.
__attribute__((target("f16c"))) void narrow_by_fours(const float* from, Half* to, size_t count) {
  for (size_t i = 0; i < count; i += 4) {
    _mm_storel_epi64(reinterpret_cast<__m128i*>(to + i),
                     _mm_cvtps_ph(_mm_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
  }
}

void convert_all(const float* from, Half* to, size_t count) {
  // Every processor with AVX2 has F16C, which not every compiler can ask about.
  const size_t bulk = __builtin_cpu_supports("avx2") ? count - count % 4 : 0;
  if (bulk > 0) narrow_by_fours(from, to, bulk);
  convert_all<Half, float>(from + bulk, to + bulk, count - bulk);
}
#endif

}  // namespace

template <class T>
void load(const Tensor& tensor, int64_t first, std::span<T> values) {
  with_element_type(tensor.dtype(), [&]<class Element>(Element) {
    convert_all(tensor.values<Element>().data() + first, values.data(), values.size());
  });
}

template <class T>
void store(Tensor& tensor, int64_t first, std::span<const T> values) {
  with_element_type(tensor.dtype(), [&]<class Element>(Element) {
    convert_all(values.data(), tensor.mutable_values<Element>().data() + first, values.size());
  });
}

template void load(const Tensor&, int64_t, std::span<float>);
template void load(const Tensor&, int64_t, std::span<double>);
template void load(const Tensor&, int64_t, std::span<int64_t>);
template void load(const Tensor&, int64_t, std::span<uint64_t>);
template void store(Tensor&, int64_t, std::span<const float>);
template void store(Tensor&, int64_t, std::span<const double>);
template void store(Tensor&, int64_t, std::span<const int64_t>);
template void store(Tensor&, int64_t, std::span<const uint64_t>);

}  // namespace ingot::interpreter
