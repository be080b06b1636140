#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <set>

#include "base/error.h"
#include "base/process.h"

namespace ingot {
namespace {

// The files and folders that must not outlast the process. The mutex is held while one is created or removed.
struct Temporaries {
  std::mutex mutex;
  std::set<std::filesystem::path> paths;
};

// Never destroyed, since a signal may come while the process exits.
Temporaries& temporaries() {
  static auto* const instance = new Temporaries;
  return *instance;
}

void remove_temporary(const std::filesystem::path& path) {
  const std::scoped_lock lock(temporaries().mutex);
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
  temporaries().paths.erase(path);
}

}  // namespace

Bytes map_file(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would hang before it could be refused.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  if (!file || fstat(file.number(), &status) != 0) fail("can't read {}: {}", path.string(), system_reason());
  if (S_ISDIR(status.st_mode)) fail("can't read {}: it is a folder", path.string());
  if (!S_ISREG(status.st_mode)) fail("can't read {}: it is not a regular file", path.string());

  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (start == MAP_FAILED) fail("can't read {}: {}", path.string(), system_reason());
  std::shared_ptr<const void> owner(start, [size](void* mapping) { munmap(mapping, size); });
  return {std::move(owner), {static_cast<const std::byte*>(start), size}};
}

void release_pages(const Bytes& mapped) {
  if (mapped.size() > 0) madvise(const_cast<std::byte*>(mapped.data()), mapped.size(), MADV_DONTNEED);
}

AtomicFile::AtomicFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code error;
  // Renaming would replace a device such as /dev/null instead of writing to it.
  const std::filesystem::file_status existing = std::filesystem::status(path_, error);
  if (is_directory(existing)) fail("can't write {}: it is a folder", path_.string());
  if (is_other(existing)) fail("can't write {}: it is not a regular file", path_.string());

  const std::scoped_lock lock(temporaries().mutex);
  if (path_.has_parent_path()) {
    std::filesystem::create_directories(path_.parent_path(), error);
    if (error) fail("can't create the folder of {}: {}", path_.string(), error.message());
  }
  // Unlike mkstemp, this gives the file the permissions that the umask asks for.
  static std::atomic<unsigned> serial = 0;
  do {
    temporary_ = path_.parent_path() / strformat(".ingot-{}-{}.partial", getpid(), serial++);
    descriptor_ = Descriptor(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  } while (!descriptor_ && errno == EEXIST);
  if (!descriptor_) fail("can't write {}: {}", path_.string(), system_reason());
  temporaries().paths.insert(temporary_);
}

AtomicFile::~AtomicFile() { remove_temporary(temporary_); }

void AtomicFile::write(std::string_view bytes) {
  if (!descriptor_.write_all(bytes)) fail("can't write {}: {}", path_.string(), system_reason());
}

void AtomicFile::commit() {
  INGOT_CHECK(descriptor_);
  // A network file system may report a full disk only when a descriptor is closed.
  if (close(dup(descriptor_.number())) != 0 || rename(temporary_.c_str(), path_.c_str()) != 0) {
    fail("can't write {}: {}", path_.string(), system_reason());
  }
  descriptor_ = Descriptor();
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

TemporaryFolder::TemporaryFolder() {
  const std::filesystem::path parent = std::filesystem::absolute(environment_variable("TMPDIR").value_or("/tmp"));
  std::string name = parent / "ingot-XXXXXX";
  const std::scoped_lock lock(temporaries().mutex);
  if (mkdtemp(name.data()) == nullptr) fail("can't create a folder in {}: {}", parent.string(), system_reason());
  path_ = name;
  temporaries().paths.insert(path_);
}

TemporaryFolder::~TemporaryFolder() { remove_temporary(path_); }

void abandon_temporaries() {
  temporaries().mutex.lock();
  for (const std::filesystem::path& path : temporaries().paths) {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }
}

}  // namespace ingot
