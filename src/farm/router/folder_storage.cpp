// An object is the file FOLDER/ab/...12ab, and the parts of its upload lie in a folder beside it.
#include <fcntl.h>
#include <sys/stat.h>

#include "farm/digest.h"
#include "farm/refusal.h"
#include "farm/router/storage.h"

namespace ingot::farm {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStoring = "store a file on the router";

void sync_folder(const fs::path& folder) {
  const Descriptor opened(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!opened || fsync(opened.number()) != 0) refuse_for_errno(kStoring);
}

void make_folder(const fs::path& folder) {
  if (mkdir(folder.c_str(), 0700) == 0) return sync_folder(folder.parent_path());
  if (errno != EEXIST) refuse_for_errno(kStoring);
}

// Writes a new file from what `produce` gives its sink, and syncs it. If that fails, no file is left.
void write_durably(const fs::path& path, const std::function<void(const Sink&)>& produce) {
  const Descriptor file(open(path.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600));
  if (!file) refuse_for_errno(kStoring);
  try {
    produce([&](std::string_view piece) {
      if (!file.write_all(piece)) refuse_for_errno(kStoring);
    });
    if (fsync(file.number()) != 0) refuse_for_errno(kStoring);
    sync_folder(path.parent_path());
  } catch (...) {
    unlink(path.c_str());
    throw;
  }
}

class FolderStorage final : public Storage {
 public:
  explicit FolderStorage(const fs::path& folder) : folder_(absolute(folder)) {
    std::error_code error;
    create_directories(folder_, error);
    if (error) fail("can't keep files in {}: {}", folder.string(), error.message());
  }

  void put(const std::string& object, FileRange content) override {
    make_folder(path_of(object).parent_path());
    write_durably(path_of(object), [&](const Sink& sink) { content.read(sink); });
  }

  std::string begin_parts(const std::string& /*object*/) override { return "parts"; }

  std::string put_part(const std::string& object, const std::string& upload, int64_t part, FileRange content) override {
    make_folder(path_of(object).parent_path());
    make_folder(parts_of(object, upload));
    std::string name = strformat("{}-{}", part, random_hex(16));
    write_durably(parts_of(object, upload) / name, [&](const Sink& sink) { content.read(sink); });
    return name;
  }

  void join_parts(const std::string& object, const std::string& upload,
                  const std::vector<std::string>& receipts) override {
    const fs::path parts = parts_of(object, upload);
    const fs::path joined = parts / random_hex(16);
    try {
      if (!exists(path_of(object))) {
        write_durably(joined, [&](const Sink& sink) {
          for (const std::string& receipt : receipts) FileReader(parts / receipt).whole().read(sink);
        });
        // Unlike a rename, a link doesn't replace a file that another router has joined and checked meanwhile.
        if (link(joined.c_str(), path_of(object).c_str()) != 0) refuse_for_errno(kStoring);
      }
    } catch (const Error&) {
      if (!exists(path_of(object))) throw;
    }
    sync_folder(path_of(object).parent_path());
    std::error_code left_to_the_sweep;
    remove_all(parts, left_to_the_sweep);
  }

  std::string read(const std::string& object, int64_t offset, int64_t size) override {
    if (!exists(path_of(object))) refuse(Status::gone, "the file is missing from the router's storage");
    std::string bytes;
    bytes.reserve(size);
    FileReader(path_of(object)).range(offset, size).read([&](std::string_view piece) { bytes += piece; });
    return bytes;
  }

  void remove(const std::string& object, const std::string& upload) override {
    if (!upload.empty()) remove_all(parts_of(object, upload));
    fs::remove(path_of(object));
  }

 private:
  fs::path path_of(const std::string& object) const { return folder_ / object.substr(object.size() - 2) / object; }
  fs::path parts_of(const std::string& object, const std::string& upload) const {
    return path_of(object) += "." + upload;
  }

  fs::path folder_;
};

}  // namespace

std::unique_ptr<Storage> open_folder_storage(const fs::path& folder) { return std::make_unique<FolderStorage>(folder); }

}  // namespace ingot::farm
