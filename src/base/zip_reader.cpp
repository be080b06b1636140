#include "base/zip_reader.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "base/limits.h"

namespace ingot {
namespace {

constexpr std::string_view kEndRecord = "PK\5\6";
constexpr std::string_view kZip64Locator = "PK\6\7";
constexpr std::string_view kZip64EndRecord = "PK\6\6";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kLocalHeader = "PK\3\4";
constexpr size_t kEndRecordSize = 22;
constexpr size_t kZip64LocatorSize = 20;
constexpr uint16_t kZip64Field = 1;
constexpr uint64_t kSeeZip64 = 0xffffffff;

[[noreturn]] void fail_damaged() { fail("it is truncated or damaged"); }

// Takes little-endian fields from the front of a range.
class Cursor {
 public:
  explicit Cursor(Bytes bytes) : rest_(std::move(bytes)) {}

  // At a record, just past its signature.
  Cursor(Bytes archive, uint64_t offset, std::string_view signature) : rest_(std::move(archive)) {
    skip(offset).expect(signature);
  }

  bool at_end() const { return rest_.size() == 0; }

  Bytes take(uint64_t size) {
    if (size > rest_.size()) fail_damaged();
    Bytes front = rest_.slice(0, size);
    rest_ = rest_.slice(size, rest_.size() - size);
    return front;
  }

  template <class T>
  T read() {
    T value = 0;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  Cursor& skip(uint64_t size) {
    take(size);
    return *this;
  }

  void expect(std::string_view signature) {
    if (take(signature.size()).text() != signature) fail_damaged();
  }

 private:
  Bytes rest_;
};

Bytes find_directory(const Bytes& archive) {
  if (archive.size() < kEndRecordSize) fail_damaged();
  // Only a comment of up to 64 KiB follows the end record. One further back belongs to some member's content.
  const size_t latest = archive.size() - kEndRecordSize;
  const size_t end = archive.text().rfind(kEndRecord, latest);
  if (end == std::string_view::npos || latest - end > 0xffff) fail_damaged();

  Cursor record(archive, end, kEndRecord);
  uint64_t size = record.skip(8).read<uint32_t>();  // After the counts of disks and entries.
  uint64_t offset = record.read<uint32_t>();
  if (end >= kZip64LocatorSize && archive.text().substr(end - kZip64LocatorSize).starts_with(kZip64Locator)) {
    Cursor locator(archive, end - kZip64LocatorSize, kZip64Locator);
    Cursor wide(archive, locator.skip(4).read<uint64_t>(), kZip64EndRecord);
    size = wide.skip(36).read<uint64_t>();  // After its own size, two versions and the counts.
    offset = wide.read<uint64_t>();
  }
  return Cursor(archive).skip(offset).take(size);
}

// The zip64 field holds, in this order, those of the values that didn't fit in 32 bits.
void widen(Cursor extras, std::initializer_list<uint64_t*> values) {
  if (std::ranges::none_of(values, [](const uint64_t* value) { return *value == kSeeZip64; })) return;
  while (extras.read<uint16_t>() != kZip64Field) extras.skip(extras.read<uint16_t>());
  Cursor field(extras.take(extras.read<uint16_t>()));
  for (uint64_t* value : values) {
    if (*value == kSeeZip64) *value = field.read<uint64_t>();
  }
}

ZipMember read_entry(Cursor& directory, const Bytes& archive) {
  ZipMember member;
  directory.expect(kDirectoryEntry);
  member.flags = directory.skip(4).read<uint16_t>();  // After two versions.
  member.method = directory.read<uint16_t>();
  member.crc = directory.skip(4).read<uint32_t>();  // After the date.
  uint64_t packed_size = directory.read<uint32_t>();
  member.size = directory.read<uint32_t>();
  const auto name_size = directory.read<uint16_t>();
  const auto extras_size = directory.read<uint16_t>();
  const auto comment_size = directory.read<uint16_t>();
  uint64_t offset = directory.skip(8).read<uint32_t>();  // After the disk and the attributes.
  member.name = directory.take(name_size).text();
  widen(Cursor(directory.take(extras_size)), {&member.size, &packed_size, &offset});
  directory.skip(comment_size);

  Cursor local(archive, offset, kLocalHeader);
  const auto local_name_size = local.skip(22).read<uint16_t>();  // After a copy of the fields above.
  const auto local_extras_size = local.read<uint16_t>();
  if (local.take(local_name_size).text() != member.name) fail_damaged();
  member.packed = local.skip(local_extras_size).take(packed_size);
  return member;
}

}  // namespace

std::vector<ZipMember> list_zip(const Bytes& archive) {
  std::vector<ZipMember> members;
  for (Cursor directory(find_directory(archive)); !directory.at_end();) {
    if (members.size() == kMaxMembers) fail("it has more than {} members", kMaxMembers);
    members.push_back(read_entry(directory, archive));
  }
  return members;
}

struct MemberReader::Inflater {
  explicit Inflater(const Bytes& packed)
      : stream{.next_in = reinterpret_cast<const Bytef*>(packed.data())}, packed_size(packed.size()) {
    if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) fail("out of memory");
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream); }

  Bytes take(uint64_t size, bool last) {
    constexpr uint64_t kChunkSize = uint64_t{1} << 30;  // zlib counts in 32 bits.
    Bytes content = Bytes::allocate(size);
    stream.next_out = reinterpret_cast<Bytef*>(content.mutable_data());
    const uint64_t end = stream.total_out + size;
    while (status == Z_OK && (last || stream.total_out < end)) {
      stream.avail_in = std::min<uint64_t>(packed_size - stream.total_in, kChunkSize);
      stream.avail_out = std::min<uint64_t>(end - stream.total_out, kChunkSize);
      status = inflate(&stream, Z_NO_FLUSH);
    }
    if (stream.total_out != end || (last && status != Z_STREAM_END)) fail_damaged();
    return content;
  }

  z_stream stream;
  uint64_t packed_size;
  int status = Z_OK;
};

MemberReader::MemberReader(ZipMember member) : member_(std::move(member)) {
  if ((member_.flags & 1) != 0) fail("it is encrypted");
  if (member_.method == 0) {
    if (member_.size != member_.packed.size()) fail_damaged();
    return;
  }
  if (member_.method != Z_DEFLATED)
    fail("it is compressed by zip method {}, but only deflate is supported", member_.method);
  if (member_.size > member_.packed.size() * kMaxDeflateRatio) {
    fail("it claims {} bytes, which the archive can't hold", member_.size);
  }
  inflater_ = std::make_unique<Inflater>(member_.packed);
}

MemberReader::~MemberReader() = default;

Bytes MemberReader::take(uint64_t size) {
  if (size > member_.size - taken_) fail_damaged();
  const bool last = taken_ + size == member_.size;
  Bytes content = inflater_ ? inflater_->take(size, last) : Bytes::copy_of(member_.packed.slice(taken_, size).text());
  taken_ += size;
  if (size > 0) crc_ = crc32_z(crc_, reinterpret_cast<const Bytef*>(content.data()), size);
  if (last && crc_ != member_.crc) fail("it is damaged: its checksum is wrong");
  return content;
}

}  // namespace ingot
