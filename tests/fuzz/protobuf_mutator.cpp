// Changes one field of a protobuf message, at any depth, and mends the lengths around it. Changing bytes alone would
// seldom give a tensor another axis, or an attribute a longer number, and still leave a message.
#include <array>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <random>
#include <string>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t room);

namespace {

using protozero::pbf_wire_type;

constexpr auto kEdges = std::to_array<int64_t>(
    {0,         0,        1, 1, 2, 3, 4, 6, 7, 9, 11, 65, -1, -2, 1 << 16, INT32_MAX, INT32_MIN, int64_t{1} << 32,
     INT64_MAX, INT64_MIN});

// With their keys. None if it isn't a message.
std::vector<std::string> fields_of(const std::string& message) {
  std::vector<std::string> fields;
  try {
    protozero::pbf_reader reader(message);
    for (const char* start = message.data(); reader.next(); start = reader.data().data()) {
      reader.skip();
      fields.emplace_back(start, reader.data().data());
    }
  } catch (const protozero::exception&) {
    return {};
  }
  return fields;
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  std::string change(const std::string& message) {
    std::vector<std::string> fields = fields_of(message);
    if (fields.empty() || below(40) == 0) return change_bytes(message);
    // The longer of two, since a model's graph is one field among several short ones.
    const auto chosen = std::max(fields.begin() + below(fields.size()), fields.begin() + below(fields.size()),
                                 [](auto a, auto b) { return a->size() < b->size(); });
    switch (below(24)) {
      case 0: chosen->clear(); break;
      case 1: *chosen += *chosen; break;
      case 2: std::swap(*chosen, fields[below(fields.size())]); break;
      default: *chosen = change_value(*chosen);
    }
    std::string result;
    for (const std::string& field : fields) result += field;
    return result;
  }

 private:
  size_t below(size_t count) { return random_() % count; }

  std::string change_bytes(std::string bytes) {
    // As an int64 of a tensor's raw data.
    if (const size_t count = bytes.size() / 8; count > 0 && bytes.size() % 8 == 0 && below(2) == 0) {
      return bytes.replace(8 * below(count), 8, reinterpret_cast<const char*>(&kEdges[below(kEdges.size())]), 8);
    }
    const size_t size = bytes.size();
    bytes.resize(size + 16);
    bytes.resize(LLVMFuzzerMutate(bytes.data(), size, bytes.size()));
    return bytes;
  }

  std::string change_value(const std::string& field) {
    protozero::pbf_reader reader(field);
    reader.next();
    const uint32_t number = reader.tag();
    std::string result;
    protozero::pbf_writer writer(result);
    switch (reader.wire_type()) {
      case pbf_wire_type::varint: writer.add_int64(number, kEdges[below(kEdges.size())]); break;
      case pbf_wire_type::length_delimited: writer.add_bytes(number, change(reader.get_bytes())); break;
      default: return change_bytes(field);
    }
    return result;
  }

  std::minstd_rand random_;
};

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t room, unsigned seed) {
  return Mutator(seed).change({data, size}).copy(data, room);
}
