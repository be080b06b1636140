// libarchive handles tar and zlib handles gzip: libarchive's own gzip filter doesn't check the checksum, and can't
// choose how to compress each member.
#include "io/tarball.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "base/file_kind.h"
#include "base/limits.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

constexpr size_t kPieceBytes = 1 << 20;
// A file past this size is mostly weights. These have no repeats worth a search, but their exponents are skewed, so
// Huffman coding alone saves as much as full deflate in a fraction of the time.
constexpr size_t kWeightsBytes = 8 << 20;
constexpr size_t kLongestPath = 4096;  // Linux's own limit.

using Gzip = std::unique_ptr<gzFile_s, int (*)(gzFile)>;
using Archive = std::unique_ptr<archive, int (*)(archive*)>;

std::string reason_of(gzFile file) {
  int code = Z_OK;
  gzerror(file, &code);
  if (code == Z_ERRNO) return system_reason();
  return code == Z_BUF_ERROR ? "it is cut short" : "its compressed data is damaged";
}

std::string reason_of(archive* tar) {
  const char* reason = archive_error_string(tar);
  return reason != nullptr ? reason : "it is damaged";
}

class TarWriter {
 public:
  explicit TarWriter(const fs::path& path)
      : path_(path),
        file_(path),
        gzip_(gzopen(file_.temporary_path().c_str(), "wbe"), gzclose),
        tar_(archive_write_new(), archive_write_free) {
    if (!gzip_) fail("can't write {}: {}", path_.string(), system_reason());
    check(archive_write_set_format_pax_restricted(tar_.get()));
    check(archive_write_open(tar_.get(), gzip_.get(), nullptr, compress, nullptr));
  }

  // Adds a file, a folder or a link. `advance` is called with the size of each piece of a file's content.
  void add(const fs::path& source, const fs::path& name, const std::function<void(size_t)>& advance) {
    struct stat status {};
    if (lstat(source.c_str(), &status) != 0) fail("can't read {}: {}", source.string(), system_reason());
    const Bytes content = S_ISREG(status.st_mode) ? map_file(source) : Bytes();

    // The owner and the umask of this machine mean nothing on the target.
    const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(), archive_entry_free);
    archive_entry_set_pathname(entry.get(), name.c_str());
    archive_entry_set_filetype(entry.get(), status.st_mode & S_IFMT);
    archive_entry_set_perm(entry.get(), (status.st_mode & S_IXUSR) != 0 ? 0755 : 0644);
    archive_entry_set_mtime(entry.get(), status.st_mtime, 0);
    archive_entry_set_size(entry.get(), static_cast<la_int64_t>(content.size()));
    if (S_ISLNK(status.st_mode)) archive_entry_set_symlink(entry.get(), read_symlink(source).c_str());
    check(archive_write_header(tar_.get(), entry.get()));

    gzsetparams(gzip_.get(), Z_BEST_SPEED, content.size() > kWeightsBytes ? Z_HUFFMAN_ONLY : Z_DEFAULT_STRATEGY);
    for (size_t start = 0; start < content.size(); start += kPieceBytes) {
      const std::string_view piece = content.text().substr(start, kPieceBytes);
      check(archive_write_data(tar_.get(), piece.data(), piece.size()));
      advance(piece.size());
    }
  }

  void commit() {
    check(archive_write_close(tar_.get()));
    if (gzclose(gzip_.release()) != Z_OK) fail("can't write {}: {}", path_.string(), system_reason());
    file_.commit();
  }

 private:
  static la_ssize_t compress(archive* tar, void* gzip, const void* bytes, size_t size) {
    if (gzfwrite(bytes, 1, size, static_cast<gzFile>(gzip)) == size) return static_cast<la_ssize_t>(size);
    archive_set_error(tar, EIO, "%s", reason_of(static_cast<gzFile>(gzip)).c_str());
    return -1;
  }

  void check(la_ssize_t status) const {
    if (status < 0) fail("can't write {}: {}", path_.string(), reason_of(tar_.get()));
  }

  fs::path path_;
  AtomicFile file_;
  Gzip gzip_;
  Archive tar_;
};

TarMember::Kind kind_of(archive_entry* entry) {
  if (archive_entry_hardlink(entry) != nullptr) return TarMember::Kind::other;
  switch (archive_entry_filetype(entry)) {
    case AE_IFREG: return TarMember::Kind::file;
    case AE_IFDIR: return TarMember::Kind::folder;
    case AE_IFLNK: return TarMember::Kind::symlink;
    default: return TarMember::Kind::other;
  }
}

}  // namespace

void write_tarball(const fs::path& folder, const fs::path& path, Reporter& reporter) {
  std::vector<fs::path> sources{folder};
  int64_t total = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    sources.push_back(entry.path());
    if (is_regular_file(entry.symlink_status())) total += static_cast<int64_t>(entry.file_size());
  }
  std::ranges::sort(sources);

  TarWriter writer(path);
  int64_t done = 0;
  for (const fs::path& source : sources) {
    writer.add(source, source.lexically_relative(folder.parent_path()),
               [&](size_t size) { reporter.progress("packing", done += static_cast<int64_t>(size), total); });
  }
  writer.commit();
}

struct TarReader::State {
  fs::path path;
  Reporter& reporter;
  int64_t size = 0;
  size_t members = 0;
  uint64_t content_bytes = 0;
  std::string failure;  // The gzip layer's error, which libarchive would replace with a vaguer one.
  std::vector<char> inflated = std::vector<char>(kPieceBytes);
  std::vector<char> piece = std::vector<char>(kPieceBytes);
  Gzip gzip{nullptr, gzclose};
  Archive tar{archive_read_new(), archive_read_free};

  // The number of bytes now in `inflated`: 0 at the end, and negative on failure.
  int inflate() {
    const int count = gzread(gzip.get(), inflated.data(), kPieceBytes);
    int code = Z_OK;
    gzerror(gzip.get(), &code);
    if (code == Z_OK) return count;
    failure = reason_of(gzip.get());
    return -1;
  }

  // libarchive warns of a name that the locale can't spell, and keeps its bytes.
  void check(la_ssize_t status) const {
    if (status >= 0 || status == ARCHIVE_WARN) return;
    fail("can't read {}: {}", path.string(), failure.empty() ? reason_of(tar.get()) : failure);
  }

  void check_limits(const TarMember& member) {
    if (++members > kMaxMembers) fail("can't read {}: it has more than {} members", path.string(), kMaxMembers);
    if (std::max(member.path.native().size(), member.link_target.native().size()) > kLongestPath) {
      fail("can't read {}: a member has a path of more than {} bytes", path.string(), kLongestPath);
    }
    // The holes of a sparse member take no space in the archive, but would be written out as zeros.
    if (member.size > static_cast<uint64_t>(size) * kMaxDeflateRatio - content_bytes) {
      fail("can't read {}: it is cut short or damaged: '{}' claims {} bytes, which the archive can't hold",
           path.string(), member.path.string(), member.size);
    }
    content_bytes += member.size;
  }

  void report() const {
    reporter.progress(strformat("reading {}", path.filename().string()), gzoffset(gzip.get()), size);
  }
};

TarReader::TarReader(const fs::path& path, Reporter& reporter, std::string_view expected)
    : state_(new State{.path = path, .reporter = reporter}) {
  const Bytes bytes = map_file(path);
  if (!is_gzip(bytes.text())) {
    fail("{} is not {} (.tgz){}", path.string(), expected, kind_clause(bytes.text()));
  }
  state_->size = static_cast<int64_t>(bytes.size());
  state_->gzip.reset(gzopen(path.c_str(), "rbe"));
  if (!state_->gzip) fail("can't read {}: {}", path.string(), system_reason());

  const auto supply = [](archive*, void* opaque, const void** buffer) -> la_ssize_t {
    auto* state = static_cast<State*>(opaque);
    *buffer = state->inflated.data();
    return state->inflate();
  };
  state_->check(archive_read_support_format_tar(state_->tar.get()));
  state_->check(archive_read_open(state_->tar.get(), state_.get(), nullptr, supply, nullptr));
}

TarReader::~TarReader() = default;

std::optional<TarMember> TarReader::next() {
  state_->report();
  archive_entry* entry = nullptr;
  const int status = archive_read_next_header(state_->tar.get(), &entry);
  state_->check(status);
  if (status == ARCHIVE_EOF) {
    // Read on to the end of the gzip stream, since its checksum follows tar's padding.
    for (int count = 1; count > 0;) state_->check(count = state_->inflate());
    return std::nullopt;
  }
  const auto or_empty = [](const char* text) { return text != nullptr ? text : ""; };
  TarMember member{.path = or_empty(archive_entry_pathname(entry)),
                   .kind = kind_of(entry),
                   .link_target = or_empty(archive_entry_symlink(entry)),
                   .executable = (archive_entry_perm(entry) & S_IXUSR) != 0,
                   .size = static_cast<uint64_t>(archive_entry_size(entry))};
  state_->check_limits(member);
  return member;
}

void TarReader::read(const std::function<void(std::string_view)>& consume) {
  for (;;) {
    const la_ssize_t count = archive_read_data(state_->tar.get(), state_->piece.data(), state_->piece.size());
    if (count < 0) state_->check(ARCHIVE_FATAL);
    if (count == 0) return;
    consume({state_->piece.data(), static_cast<size_t>(count)});
    state_->report();
  }
}

}  // namespace ingot
