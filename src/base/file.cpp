#include "base/file.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <map>

#include "base/error.h"
#include "base/process.h"
#include "base/temporaries.h"

namespace ingot {
namespace {

constexpr std::string_view kOpenFiles = "/proc/self/fd/";

// On a page fault Linux also maps the neighbouring pages, so this many bytes are released on both sides of what was
// read.
constexpr size_t kFaultAround = 64 << 10;

struct Mappings {
  std::mutex mutex;
  std::map<const std::byte*, size_t, std::greater<>> sizes;  // Each mapping's size, by its address.
};

// The registry is never destroyed, since a static object may still hold a mapping at exit.
Mappings& mappings() {
  static auto* const instance = new Mappings;
  return *instance;
}

// A forked child must not find a mutex held by a thread that it lacks, nor remove its parent's temporaries as it exits.
[[maybe_unused]] const int kForkHandlers = pthread_atfork([] { std::lock(mappings().mutex, temporaries().mutex); },
                                                          [] {
                                                            mappings().mutex.unlock();
                                                            temporaries().mutex.unlock();
                                                          },
                                                          [] {
                                                            temporaries().paths.clear();
                                                            mappings().mutex.unlock();
                                                            temporaries().mutex.unlock();
                                                          });

// Makes a temporary file beside `path`. `create` is called with new names until it succeeds, or fails for another
// reason than that the name is taken.
template <class Create>
std::filesystem::path create_beside(const std::filesystem::path& path, Create create) {
  static std::atomic<unsigned> serial = 0;
  while (true) {
    std::filesystem::path name = path.parent_path() / strformat(".ingot-{}-{}.partial", getpid(), serial++);
    if (create(name.c_str())) return *temporaries().paths.insert(std::move(name)).first;
    if (errno != EEXIST) fail("can't write {}: {}", path.string(), system_reason());
  }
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
  std::shared_ptr<const void> owner(start, [size](void* mapping) {
    const std::scoped_lock lock(mappings().mutex);
    mappings().sizes.erase(static_cast<const std::byte*>(mapping));
    munmap(mapping, size);
  });
  const std::scoped_lock lock(mappings().mutex);
  mappings().sizes.emplace(static_cast<const std::byte*>(start), size);
  return {std::move(owner), {static_cast<const std::byte*>(start), size}};
}

void release_pages(const Bytes& mapped) {
  const std::scoped_lock lock(mappings().mutex);
  const auto found = mappings().sizes.lower_bound(mapped.data());
  if (found == mappings().sizes.end()) return;
  const auto [start, size] = *found;
  const size_t offset = reinterpret_cast<uintptr_t>(mapped.data()) - reinterpret_cast<uintptr_t>(start);
  if (offset >= size) return;
  const size_t first = (std::max(offset, kFaultAround) - kFaultAround) / kFaultAround * kFaultAround;
  const size_t end = std::min(size, offset + mapped.size() + kFaultAround);
  madvise(const_cast<std::byte*>(start) + first, end - first, MADV_DONTNEED);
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
  // A file with no name is gone even after SIGKILL, but not every file system has them.
  const std::filesystem::path folder = path_.has_parent_path() ? path_.parent_path() : ".";
  descriptor_ = Descriptor(open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666));
  temporary_ = strformat("{}{}", kOpenFiles, descriptor_.number());
  if (descriptor_ && access(temporary_.c_str(), W_OK) == 0) return;
  // Unlike mkstemp, this gives the file the permissions that the umask asks for.
  temporary_ = create_beside(path_, [&](const char* name) {
    descriptor_ = Descriptor(open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    return static_cast<bool>(descriptor_);
  });
}

AtomicFile::~AtomicFile() { remove_temporary(temporary_); }

void AtomicFile::write(std::string_view bytes) {
  if (!descriptor_.write_all(bytes)) fail("can't write {}: {}", path_.string(), system_reason());
}

void AtomicFile::commit() {
  INGOT_CHECK(descriptor_);
  const std::scoped_lock lock(temporaries().mutex);
  if (temporary_.native().starts_with(kOpenFiles)) {
    // linkat can't replace a file, so the unnamed file first gets a temporary name. Some sandboxes refuse the link, and
    // then the file is copied.
    temporary_ = create_beside(path_, [&](const char* name) {
      if (linkat(AT_FDCWD, temporary_.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0) return true;
      if (errno == EEXIST) return false;
      std::error_code error;
      if (std::filesystem::copy_file(temporary_, name, error)) return true;
      unlink(name);
      errno = error.value();
      return false;
    });
  }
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
