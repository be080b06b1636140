#include "farm/client/transfer.h"

#include <fcntl.h>
#include <sys/file.h>

#include "farm/digest.h"

namespace ingot::farm {
namespace {

namespace fs = std::filesystem;

// The part of a download that has arrived so far.
class PartialFile {
 public:
  PartialFile(const fs::path& path, const FileId& file)
      : path_(path), partial_(path.parent_path() / strformat(".ingot-{}.part", file.hash.substr(0, 32))) {
    if (path.has_parent_path()) create_directories(path.parent_path());
    // Another download of the same file may finish, and rename it, while this one waits for the lock.
    std::error_code gone;
    do {
      file_ = Descriptor(open(partial_.c_str(), O_CREAT | O_RDWR | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666));
      if (!file_) fail("can't write {}: {}", path.string(), system_reason());
      flock(file_.number(), LOCK_EX);
    } while (!equivalent(partial_, strformat("/proc/self/fd/{}", file_.number()), gone));
    size_ = lseek(file_.number(), 0, SEEK_END);
    FileRange{file_.number(), 0, size_}.read([&](std::string_view piece) { hash_.add(piece); });
  }
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile() {
    if (size_ == 0 && !partial_.empty()) unlink(partial_.c_str());
  }

  int64_t size() const { return size_; }

  void append(std::string_view piece) {
    if (!file_.write_all(piece)) fail("can't write {}: {}", path_.string(), system_reason());
    hash_.add(piece);
    size_ += std::ssize(piece);
  }

  // Gives the file its final name if it has this hash, and otherwise removes it.
  bool finish(const std::string& hash) {
    const fs::path partial = std::exchange(partial_, {});
    const bool right = hash_.finish() == hash;
    if ((right ? rename(partial.c_str(), path_.c_str()) : unlink(partial.c_str())) != 0) {
      fail("can't write {}: {}", path_.string(), system_reason());
    }
    return right;
  }

 private:
  fs::path path_;
  fs::path partial_;
  Descriptor file_;
  int64_t size_ = 0;
  Sha256 hash_;
};

// Thrown by a sink, when the reply is more than was asked for.
struct Overrun {};

void fetch_rest(Client& client, const std::string& route, int64_t size, PartialFile& partial, const Advance& advance) {
  const Sink sink = [&](std::string_view piece) {
    if (partial.size() + std::ssize(piece) > size) throw Overrun();
    partial.append(piece);
    advance(partial.size());
  };
  while (partial.size() < size) {
    const int64_t before = partial.size();
    try {
      client.send([&] {
        return http::Call{.url = route, .headers = {strformat("Range: bytes={}-", partial.size())}, .sink = sink};
      });
      return;
    } catch (const Overrun&) {
      return;
    } catch (const Refusal& refusal) {
      // Keep retrying for as long as each try brings more bytes.
      if (partial.size() == before || (refusal.status() != Status::unavailable && partial.size() < size)) throw;
    }
  }
}

}  // namespace

FileId identify_file(const fs::path& path, const Advance& advance) {
  const FileReader file(path);
  Sha256 hash;
  int64_t done = 0;
  file.whole().read([&](std::string_view piece) {
    hash.add(piece);
    advance(done += std::ssize(piece));
  });
  return {hash.finish(), file.size()};
}

void upload(Client& client, const std::string& route, const fs::path& path, const FileId& file,
            const Advance& advance) {
  const FileReader reader(path);
  if (reader.size() != file.size) fail("{} has changed since it was hashed", path.string());
  const std::string url = strformat("{}{}?size={}", route, file.hash, file.size);
  const int64_t parts = count_parts(file.size);
  Json missing = parts == 1 ? Json{0} : client.call("GET", url).at("missing");
  // A part is sent twice only if the router has had to restart the upload, so this bounds the restarts.
  for (int64_t sent = 0; !missing.empty(); ++sent) {
    if (sent > 3 * parts) fail("the router keeps losing the parts of {}", path.string());
    const int64_t part = missing.at(0);
    const int64_t done = (parts - std::ssize(missing)) * kPartBytes;
    const http::Call call{.method = "PUT",
                          .url = strformat("{}&part={}", url, part),
                          .body = reader.range(part * kPartBytes, size_of_part(file.size, part)),
                          .on_sent = [&](int64_t bytes) { advance(std::min(done + bytes, file.size)); }};
    try {
      missing = parse_object(client.send([&] { return call; }).body).at("missing");
    } catch (const Refusal& refusal) {
      refuse(refusal.status(), "can't upload {}: {}", path.filename().string(), refusal.what());
    }
  }
}

void download(Client& client, const std::string& route, const FileId& file, const fs::path& path,
              const Advance& advance) {
  // What an earlier call left may be damaged, so there is a second try from the start.
  for (int tries = 0; tries < 2; ++tries) {
    PartialFile partial(path, file);
    fetch_rest(client, route, file.size, partial, advance);
    if (partial.finish(file.hash)) return;
  }
  fail("what the router sends for {} doesn't have the SHA-256 {}", path.string(), file.hash);
}

}  // namespace ingot::farm
