#include "driver/inputs/array_stream.h"

#include <memory>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/file_kind.h"
#include "base/limits.h"
#include "base/zip_reader.h"

namespace ingot {
namespace {

TakeBytes from_front_of(Bytes rest) {
  return [rest = std::move(rest)](uint64_t size) mutable {
    if (size > rest.size()) fail("it is truncated");
    const Bytes front = rest.slice(0, size);
    rest = rest.slice(size, rest.size() - size);
    return Bytes::copy_of(front.text());
  };
}

// Pages of a mapped file count as the process's memory until they are given back.
TakeBytes releasing(const Bytes& file, TakeBytes take) {
  return [file, take = std::move(take)](uint64_t size) {
    if (size > kMaxHeldBytes) fail("{} bytes must be read at once, but the limit is {} GiB", size, kMaxHeldBytes >> 30);
    Bytes bytes = take(size);
    release_pages(file);
    return bytes;
  };
}

}  // namespace

ArrayStream::ArrayStream(TakeBytes take, uint64_t size) : take_(std::move(take)) {
  layout_ = read_npy_layout([&](uint64_t part) {
    size -= part;
    return take_(part);
  });
  const uint64_t needed = byte_size(dtype(), dims());
  if (size < needed) {
    fail("it is truncated: {}{} takes {} bytes, but it has {}", name_of(dtype()), to_string(dims()), needed, size);
  }
  if (size > needed) {
    fail("it has {} byte(s) after its array of {}; if several were saved to one file, stack them instead",
         size - needed, to_string(dims()));
  }
  if (!layout_.column_major) return;
  // In column-major order each sample is spread over the whole array, so all of it must be read at once.
  take_ = from_front_of(decode_npy(layout_, take_(needed)).bytes());
  layout_ = {.dtype = dtype(), .dims = dims()};
}

Tensor ArrayStream::read(Dims dims) {
  const Bytes bytes = take_(byte_size(dtype(), dims));
  return decode_npy({.dtype = dtype(), .big_endian = layout_.big_endian, .dims = std::move(dims)}, bytes);
}

std::vector<StoredArray> list_arrays(const std::filesystem::path& path) {
  const Bytes file = map_file(path);
  if (is_npy(file)) return {{"", [file] { return ArrayStream(releasing(file, from_front_of(file)), file.size()); }}};
  if (!file.text().starts_with("PK")) {
    const std::string_view kind = guess_file_kind(file.text());
    fail("it is {}", kind.empty() ? "neither an .npy file nor an .npz archive" : kind);
  }
  std::vector<StoredArray> arrays;
  std::set<std::string> names;
  for (const ZipMember& member : list_zip(file)) {
    const auto open = [file, member] {
      const auto reader = std::make_shared<MemberReader>(member);
      return ArrayStream(releasing(file, [reader](uint64_t size) { return reader->take(size); }), member.size);
    };
    const size_t suffix = member.name.ends_with(".npy") ? 4 : 0;
    const std::string name = member.name.substr(0, member.name.size() - suffix);
    if (!names.insert(name).second) fail("it has two arrays named '{}'", name);
    arrays.push_back({name, open});
  }
  return arrays;
}

}  // namespace ingot
