#include "base/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <optional>

#include "base/error.h"
#include "base/limits.h"

namespace ingot {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr uint32_t kMaxHeaderBytes = 1 << 16;

struct TypeCode {
  std::string_view code;
  DType dtype;
};
constexpr std::array<TypeCode, 13> kTypeCodes{{
    {"f2", DType::f16},
    {"f4", DType::f32},
    {"f8", DType::f64},
    {"V2", DType::bf16},
    {"b1", DType::boolean},
    {"i1", DType::i8},
    {"i2", DType::i16},
    {"i4", DType::i32},
    {"i8", DType::i64},
    {"u1", DType::u8},
    {"u2", DType::u16},
    {"u4", DType::u32},
    {"u8", DType::u64},
}};

// Reads a Python literal such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  NpyLayout parse() {
    std::optional<std::string_view> type;
    std::optional<bool> column_major;
    std::optional<Dims> dims;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr") {
        if (accept("[")) fail("it holds records, but only numbers and booleans are supported");
        type = quoted();
      } else if (key == "fortran_order") {
        column_major = accept("True");
        if (!*column_major) expect("False");
      } else if (key == "shape") {
        dims = tuple();
      } else {
        fail("its header has the unknown key '{}'", key);
      }
      separator("}");
    }
    skip_spaces();
    if (!rest_.empty()) fail("its header is damaged: it goes on after the closing brace");
    if (!type || !column_major || !dims) fail("its header lacks one of 'descr', 'fortran_order' and 'shape'");

    const std::string_view code = type->substr(type->find_first_of("<>|=") == 0 ? 1 : 0);
    const auto* known = std::ranges::find(kTypeCodes, code, &TypeCode::code);
    if (known == kTypeCodes.end()) fail("its dtype is '{}', but only real numbers and booleans are supported", *type);
    return {known->dtype, type->starts_with('>'), *column_major, std::move(*dims)};
  }

 private:
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail("its header is damaged: expected {}", token);
  }

  // Reads the comma after an item, which the last item of a list may leave out.
  void separator(std::string_view closing) {
    skip_spaces();
    if (!rest_.starts_with(closing)) expect(",");
  }

  std::string_view quoted() {
    const std::string_view quote = accept("\"") ? "\"" : "'";
    if (quote == "'") expect(quote);
    const std::string_view text = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(text.size());
    expect(quote);
    return text;
  }

  Dims tuple() {
    Dims dims;
    expect("(");
    while (!accept(")")) {
      if (dims.size() == kMaxAxes) fail("it has more than {} axes", kMaxAxes);
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), dims.emplace_back());
      if (error != std::errc() || (rest_.starts_with('0') && dims.back() != 0)) {
        fail("its header is damaged: expected a dimension");
      }
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2's long integers.
      // Without a comma, one number in brackets is no tuple.
      if (dims.size() == 1) {
        expect(",");
      } else {
        separator(")");
      }
    }
    return dims;
  }

  std::string_view rest_;
};

Tensor with_bytes_swapped(const Tensor& tensor) {
  Bytes bytes = Bytes::copy_of(tensor.bytes().text());
  const size_t size = size_of(tensor.dtype());
  for (size_t at = 0; at < bytes.size(); at += size) {
    std::reverse(bytes.mutable_data() + at, bytes.mutable_data() + at + size);
  }
  return {tensor.dtype(), tensor.dims(), std::move(bytes)};
}

Tensor to_row_major(const Tensor& column_major) {
  const Dims& dims = column_major.dims();
  Tensor result(column_major.dtype(), dims);
  if (result.count() == 0) return result;

  const int64_t size = size_of(result.dtype());
  Dims strides(dims.size(), size);
  for (size_t axis = 1; axis < dims.size(); ++axis) strides[axis] = strides[axis - 1] * dims[axis - 1];

  Dims position(dims.size(), 0);
  int64_t from = 0;
  for (int64_t to = 0; to < result.count() * size; to += size) {
    std::memcpy(&result.mutable_values<std::byte>()[to], column_major.bytes().data() + from, size);
    for (size_t axis = dims.size(); axis-- > 0;) {
      from += strides[axis];
      if (++position[axis] < dims[axis]) break;
      from -= strides[axis] * dims[axis];
      position[axis] = 0;
    }
  }
  return result;
}

}  // namespace

bool is_npy(const Bytes& bytes) { return bytes.text().starts_with(kMagic); }

NpyLayout read_npy_layout(const TakeBytes& take) {
  const Bytes start = take(kMagic.size() + 2);
  if (!is_npy(start)) fail("it is not in NumPy's .npy format");
  const int version = static_cast<unsigned char>(start.text()[kMagic.size()]);
  const int minor = static_cast<unsigned char>(start.text().back());
  if (version < 1 || version > 3 || minor != 0) {
    fail("its .npy format has version {}.{}, but only 1.0, 2.0 and 3.0 are known", version, minor);
  }

  const Bytes digits = take(version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, digits.data(), digits.size());
  if (length > kMaxHeaderBytes) fail("its header claims {} bytes, but the limit is {}", length, kMaxHeaderBytes);
  return HeaderParser(take(length).text()).parse();
}

Tensor decode_npy(const NpyLayout& layout, const Bytes& data) {
  Tensor tensor(layout.dtype, layout.dims, data);
  if (layout.big_endian) tensor = with_bytes_swapped(tensor);
  if (layout.column_major) tensor = to_row_major(tensor);
  return tensor;
}

Tensor parse_npy(const Bytes& bytes) {
  if (!is_npy(bytes)) fail("it is not in NumPy's .npy format");
  size_t offset = 0;
  const NpyLayout layout = read_npy_layout([&](uint64_t size) {
    if (size > bytes.size() - offset) fail("it ends inside its header");
    return bytes.slice(std::exchange(offset, offset + size), size);
  });
  return decode_npy(layout, bytes.slice(offset, bytes.size() - offset));
}

std::string npy_header(const Tensor& tensor) {
  const Dims& dims = tensor.dims();
  if (dims.size() > kMaxAxes) fail("NumPy takes at most {} axes, but got {}", kMaxAxes, dims.size());
  const bool has_byte_order = size_of(tensor.dtype()) > 1 && tensor.dtype() != DType::bf16;
  std::string header =
      strformat("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", has_byte_order ? '<' : '|',
                std::ranges::find(kTypeCodes, tensor.dtype(), &TypeCode::dtype)->code, join(dims, ", "),
                dims.size() == 1 ? "," : "");

  // The format asks for the data to start at a multiple of 64 bytes, after a newline.
  constexpr size_t kPrefixSize = kMagic.size() + 4;
  header.append(63 - (kPrefixSize + header.size()) % 64, ' ').push_back('\n');
  const std::string version_and_length{1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  return std::string(kMagic) + version_and_length + header;
}

}  // namespace ingot
