#include "base/bytes.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>

#include "base/error.h"

namespace ingot {
namespace {

// Filling a model's weights in small pages spends more time on page faults than on the weights. The request for huge
// pages is only advice, so it is no error if the kernel refuses it.
void ask_for_huge_pages(void* start, size_t size) {
  constexpr size_t kHugePage = size_t{2} << 20;
  if (std::align(kHugePage, kHugePage, start, size) != nullptr) {
    madvise(start, size / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
}

}  // namespace

Bytes Bytes::allocate(size_t size) {
  constexpr size_t kAlignment = 256;
  // calloc leaves large blocks untouched until they are used, which an aligned allocation and a memset would not.
  size_t capacity = size + kAlignment;
  void* start = capacity > size ? std::calloc(capacity, 1) : nullptr;
  if (start == nullptr) fail("out of memory: can't allocate {} bytes", size);
  std::shared_ptr<const void> owner(start, std::free);
  ask_for_huge_pages(start, capacity);
  std::align(kAlignment, size, start, capacity);
  return {std::move(owner), {static_cast<const std::byte*>(start), size}};
}

Bytes Bytes::copy_of(std::string_view text) {
  Bytes bytes = allocate(text.size());
  text.copy(reinterpret_cast<char*>(bytes.mutable_data()), text.size());
  return bytes;
}

Bytes Bytes::slice(size_t offset, size_t size) const {
  if (offset > range_.size() || size > range_.size() - offset) {
    fail("expected {} bytes at offset {}, but there are only {} in all", size, offset, range_.size());
  }
  return {owner_, range_.subspan(offset, size)};
}

}  // namespace ingot
