#include "farm/file_reader.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"

namespace ingot::farm {

void FileRange::read(const Sink& sink) const {
  constexpr int64_t kPieceBytes = 1 << 18;
  std::string piece(std::min(size, kPieceBytes), '\0');
  for (int64_t done = 0; done < size;) {
    const ssize_t count = pread(descriptor, piece.data(), std::min(size - done, kPieceBytes), offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail("can't read a file: {}", count < 0 ? system_reason() : "it has become shorter");
    sink({piece.data(), static_cast<size_t>(count)});
    done += count;
  }
}

// Without O_NONBLOCK, opening a named pipe would wait for its writer.
FileReader::FileReader(const std::filesystem::path& path)
    : file_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status {};
  if (!file_ || fstat(file_.number(), &status) != 0) fail("can't read {}: {}", path.string(), system_reason());
  if (!S_ISREG(status.st_mode)) fail("can't read {}: it is not a regular file", path.string());
  size_ = status.st_size;
}

}  // namespace ingot::farm
