// NumPy's format for one array: the members of an NPZ archive.
#pragma once

#include <functional>
#include <string>

#include "base/tensor.h"

namespace ingot {

// The result is row-major and in this machine's byte order.
Tensor parse_npy(const Bytes& bytes);

// These let an array be read a piece at a time: first its layout, then its elements.
struct NpyLayout {
  DType dtype = DType::f32;
  bool big_endian = false;
  bool column_major = false;
  Dims dims;
};
// Returns the next `size` bytes, or throws if there are fewer.
using TakeBytes = std::function<Bytes(uint64_t size)>;
bool is_npy(const Bytes& bytes);
NpyLayout read_npy_layout(const TakeBytes& take);
Tensor decode_npy(const NpyLayout& layout, const Bytes& data);

// Returns the header that precedes the tensor's bytes in an .npy file.
std::string npy_header(const Tensor& tensor);

}  // namespace ingot
