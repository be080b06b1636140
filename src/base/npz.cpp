#include "base/npz.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/file_kind.h"
#include "base/limits.h"
#include "base/npy.h"
#include "base/zip_reader.h"
#include "base/zip_writer.h"

namespace ingot {
namespace {

constexpr std::string_view kSuffix = ".npy";

class Archive {
 public:
  Archive(const Bytes& bytes, std::string_view label) : label_(label), members_(open(bytes, label)) {
    std::set<std::string> seen;
    for (const ZipMember& member : members_) {
      std::string name = member.name;
      if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
      if (!seen.insert(name).second) fail("{} has two arrays named '{}'", label, name);
      names_.push_back(std::move(name));
    }
  }

  std::vector<std::string> names() const { return names_; }

  NamedTensors read_all() const {
    std::vector<size_t> all(names_.size());
    std::iota(all.begin(), all.end(), 0);
    return read_members(all);
  }

  NamedTensors read(std::span<const std::string> names) const {
    std::vector<size_t> chosen;
    for (const std::string& name : names) {
      const auto found = std::ranges::find(names_, name);
      if (found == names_.end()) {
        fail("{} has no array '{}' (it has: {})", label_, name, names_.empty() ? "none" : join(names_, ", "));
      }
      chosen.push_back(found - names_.begin());
    }
    return read_members(chosen);
  }

 private:
  static std::vector<ZipMember> open(const Bytes& bytes, std::string_view label) {
    if (!bytes.text().starts_with("PK")) {
      fail("{} is not an NPZ archive, as numpy.savez writes{}", label, kind_clause(bytes.text()));
    }
    try {
      return list_zip(bytes);
    } catch (const Error& error) {
      fail("can't read {}: {}", label, error.what());
    }
  }

  NamedTensors read_members(const std::vector<size_t>& chosen) const {
    uint64_t bytes_left = kMaxHeldBytes;
    for (const size_t member : chosen) {
      if (members_[member].size > bytes_left) {
        fail("can't read {}: with '{}' its arrays claim more than {} GiB", label_, names_[member], kMaxHeldBytes >> 30);
      }
      bytes_left -= members_[member].size;
    }
    NamedTensors tensors;
    for (const size_t member : chosen) {
      try {
        tensors.push_back({names_[member], parse_npy(unpack(members_[member]))});
      } catch (const Error& error) {
        fail("can't read array '{}' of {}: {}", names_[member], label_, error.what());
      }
    }
    return tensors;
  }

  std::string label_;
  std::vector<ZipMember> members_;
  std::vector<std::string> names_;
};

}  // namespace

NamedTensors parse_npz(const Bytes& bytes, std::string_view label) { return Archive(bytes, label).read_all(); }

NamedTensors read_npz(const std::filesystem::path& path) { return parse_npz(map_file(path), path.string()); }

NamedTensors read_npz(const std::filesystem::path& path, std::span<const std::string> names) {
  return Archive(map_file(path), path.string()).read(names);
}

std::vector<std::string> list_npz(const std::filesystem::path& path) {
  return Archive(map_file(path), path.string()).names();
}

void write_npz(const std::filesystem::path& path, const NamedTensors& tensors) {
  AtomicFile file(path);
  try {
    ZipWriter zip(file.temporary_path());
    std::set<std::string_view> seen;
    for (const auto& [name, tensor] : tensors) {
      if (!seen.insert(name).second) fail("two arrays are named '{}'", name);
      zip.add(name + std::string(kSuffix), {npy_header(tensor), tensor.bytes().text()});
    }
    zip.finish();
  } catch (const Error& error) {
    fail("can't write {}: {}", path.string(), error.what());
  }
  file.commit();
}

}  // namespace ingot
