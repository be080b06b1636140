// The lookup and the compaction of keys.
#include <unordered_map>

#include "base/error.h"
#include "compiler/interpreter/elements.h"
#include "compiler/interpreter/evaluate.h"

namespace ingot::interpreter {

Tensor evaluate_find(const Tensor& keys, const Tensor& wanted) {
  std::unordered_map<int64_t, int64_t> firsts;
  for (int64_t position = 0; const int64_t key : load_all<int64_t>(keys)) firsts.emplace(key, position++);
  std::vector<int64_t> positions;
  for (const int64_t key : load_all<int64_t>(wanted)) {
    const auto found = firsts.find(key);
    positions.push_back(key < 0 || found == firsts.end() ? -1 : found->second);
  }
  return Tensor::from_integers(DType::i32, wanted.dims(), positions);
}

Tensor evaluate_compact(const Tensor& keys, const Dims& dims) {
  std::vector<int64_t> kept = load_all<int64_t>(keys);
  std::erase_if(kept, [](int64_t key) { return key < 0; });
  if (std::ssize(kept) < dims[0]) fail("{} keys are wanted, but there are {}", dims[0], kept.size());
  kept.resize(dims[0]);
  return Tensor::from_integers(DType::i64, dims, kept);
}

}  // namespace ingot::interpreter
