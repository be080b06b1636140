// NumPy's archive of named arrays.
// NumPy has no bfloat16, so that type is stored as two opaque little-endian bytes ('|V2'). This is how NumPy saves an
// array of ml_dtypes.bfloat16, and `array.view(ml_dtypes.bfloat16)` reads one.
#pragma once

#include <filesystem>
#include <string_view>

#include "base/tensor.h"

namespace ingot {

// Arrays come back in the archive's order, row-major and in this machine's byte order.
NamedTensors read_npz(const std::filesystem::path& path);
// Only these arrays, in this order, so the others may be of any type. Throws if one is missing.
NamedTensors read_npz(const std::filesystem::path& path, std::span<const std::string> names);
// The arrays' names, in the archive's order.
std::vector<std::string> list_npz(const std::filesystem::path& path);
// `label` names the bytes in errors.
NamedTensors parse_npz(const Bytes& bytes, std::string_view label);

// The file appears whole or not at all, and the same tensors always give the same bytes.
void write_npz(const std::filesystem::path& path, const NamedTensors& tensors);

}  // namespace ingot
