// Reads the arrays of an .npy or .npz file from front to back, so that they may be larger than memory.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/npy.h"

namespace ingot {

// Errors leave it to the caller to name the file.
class ArrayStream {
 public:
  // `size` is the number of bytes that `take` can give in all.
  ArrayStream(TakeBytes take, uint64_t size);

  DType dtype() const { return layout_.dtype; }
  const Dims& dims() const { return layout_.dims; }
  // The next elements, in row-major order.
  Tensor read(Dims dims);

 private:
  TakeBytes take_;
  NpyLayout layout_;
};

struct StoredArray {
  std::string name;  // Empty for an .npy file.
  std::function<ArrayStream()> open;
};

// Lists the arrays without opening any, so those that aren't wanted may be of any type.
std::vector<StoredArray> list_arrays(const std::filesystem::path& path);

}  // namespace ingot
