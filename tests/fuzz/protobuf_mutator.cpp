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

std::string joined(const std::vector<std::string>& fields) {
  std::string message;
  for (const std::string& field : fields) message += field;
  return message;
}

// Between a field's key and its value.
protozero::pbf_reader opened(const std::string& field) {
  protozero::pbf_reader reader(field);
  reader.next();
  return reader;
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  std::string change(const std::string& message) {
    std::vector<std::string> fields = fields_of(message);
    if (fields.empty() || below(40) == 0) return change_bytes(message);
    std::string* chosen = choose(fields);
    switch (below(24)) {
      case 0: chosen->clear(); break;
      case 1: *chosen += *chosen; break;
      case 2: std::swap(*chosen, fields[below(fields.size())]); break;
      default: *chosen = change_value(*chosen);
    }
    return joined(fields);
  }

  // Gives `message` a field of `donor` from the same place, such as a node, its operator or an attribute.
  std::string graft(const std::string& message, const std::string& donor) {
    std::vector<std::string> fields = fields_of(message);
    std::vector<std::string> offered = fields_of(donor);
    if (fields.empty() || offered.empty()) return donor;
    const std::string& given = *choose(offered);
    std::vector<std::string*> alike;
    for (std::string& field : fields) {
      if (opened(field).tag_and_type() == opened(given).tag_and_type()) alike.push_back(&field);
    }
    if (alike.empty() || below(10) == 0) return message + given;
    std::string& field = *alike[below(alike.size())];
    if (opened(field).wire_type() != pbf_wire_type::length_delimited || below(10) == 0) {
      field = given;
    } else {
      const std::string content = graft(opened(field).get_bytes(), opened(given).get_bytes());
      field.clear();
      protozero::pbf_writer(field).add_bytes(opened(given).tag(), content);
    }
    return joined(fields);
  }

 private:
  size_t below(size_t count) { return random_() % count; }

  // The longer of two, since a model's graph is one field among several short ones.
  std::string* choose(std::vector<std::string>& fields) {
    std::string* first = &fields[below(fields.size())];
    std::string* second = &fields[below(fields.size())];
    return first->size() < second->size() ? second : first;
  }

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
    protozero::pbf_reader reader = opened(field);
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

extern "C" size_t LLVMFuzzerCustomCrossOver(const char* data, size_t size, const char* donor, size_t donor_size,
                                            char* result, size_t room, unsigned seed) {
  return Mutator(seed).graft({data, size}, {donor, donor_size}).copy(result, room);
}
