#include "base/file_kind.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace ingot {
namespace {

struct Mark {
  std::string_view bytes;
  std::string_view kind;
  size_t offset = 0;
};

constexpr std::string_view kGzip = "\x1f\x8b";
constexpr std::string_view kEngine = "\x89INGOT";
constexpr std::string_view kTensorRt = "a TensorRT engine; Ingot compiles the model that it was built from";

constexpr std::array kMarks{
    Mark{kGzip, "a gzip file, such as a package that has yet to be unpacked"},
    Mark{kEngine, "an Ingot engine"},
    Mark{"ftrt", kTensorRt},
    Mark{"ptrt", kTensorRt},
    Mark{"\x93NUMPY", "a single NumPy array (.npy)"},
    Mark{"PK\3\4", "a zip archive, such as a .pt or .npz file"},
    Mark{std::string_view("\0\0\0\0{\"", 6), "a safetensors file, which holds only weights", 4},
    Mark{"\177ELF", "a program or a library"},
    Mark{std::string_view("ustar\0", 6), "a tar file without compression, which `gzip` adds", 257},
    Mark{"ustar  ", "a tar file without compression, which `gzip` adds", 257},
};

bool is_lfs_pointer(std::string_view bytes) { return bytes.starts_with("version https://git-lfs"); }

bool is_web_page(std::string_view bytes) {
  const std::string start = lowered(trimmed(bytes.substr(0, 64), " \t\r\n"));
  return start.starts_with("<!doctype html") || start.starts_with("<html");
}

}  // namespace

std::string extension_of(const std::filesystem::path& file) { return lowered(file.extension().string()); }

bool is_gzip(std::string_view bytes) { return bytes.starts_with(kGzip); }

bool is_engine(std::string_view bytes) { return bytes.starts_with(kEngine); }

bool is_placeholder(std::string_view bytes) { return is_lfs_pointer(bytes) || is_web_page(bytes); }

std::string_view guess_file_kind(std::string_view bytes) {
  if (bytes.empty()) return "empty";
  if (is_lfs_pointer(bytes)) return "a Git LFS pointer, whose content `git lfs pull` fetches";
  for (const Mark& mark : kMarks) {
    if (bytes.substr(std::min(mark.offset, bytes.size())).starts_with(mark.bytes)) return mark.kind;
  }
  if (is_web_page(bytes)) return "a web page, as a download gives when its link is not to the file itself";
  return {};
}

std::string kind_clause(std::string_view bytes) {
  const std::string_view kind = guess_file_kind(bytes);
  return kind.empty() ? "" : std::string(": it is ").append(kind);
}

}  // namespace ingot
