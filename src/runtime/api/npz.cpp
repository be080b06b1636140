#include "ingot/npz.h"

#include "base/error.h"
#include "base/npz.h"

namespace ingot {
namespace {

std::vector<Array> to_arrays(NamedTensors tensors) {
  std::vector<Array> arrays;
  for (auto& [name, tensor] : tensors) {
    const std::span<const std::byte> bytes = tensor.bytes().span();
    arrays.push_back({std::move(name), tensor.dtype(), tensor.dims(), {bytes.begin(), bytes.end()}});
    tensor = Tensor();  // Freeing it here means that only one array is ever held twice.
  }
  return arrays;
}

}  // namespace

std::vector<Array> load_npz(const std::string& path) { return to_arrays(read_npz(path)); }

std::vector<Array> load_npz(const std::string& path, const std::vector<std::string>& names) {
  return to_arrays(read_npz(path, names));
}

void save_npz(const std::string& path, const std::vector<Array>& arrays) {
  NamedTensors tensors;
  for (const Array& array : arrays) {
    try {
      tensors.push_back({array.name, Tensor(array.dtype, array.shape, Bytes(nullptr, array.data))});
    } catch (const Error& error) {
      fail("can't write array '{}' to {}: {}", array.name, path, error.what());
    }
  }
  write_npz(path, tensors);
}

}  // namespace ingot
