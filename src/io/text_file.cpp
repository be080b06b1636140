#include "io/text_file.h"

#include <iconv.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>

#include "base/bytes.h"
#include "base/error.h"
#include "base/file_kind.h"

namespace ingot {
namespace {

constexpr size_t kMaxTextBytes = size_t{1} << 30;

// Returns the text as UTF-8, or nothing if the bytes are not valid in the encoding.
std::optional<std::string> convert(std::string_view bytes, const char* encoding, std::string_view label) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1)
    fail("{} seems to be {}, which this system can't convert; save it as UTF-8", label, encoding);
  const std::unique_ptr<void, int (*)(iconv_t)> closer(converter, iconv_close);
  // No byte of these encodings becomes more than three of UTF-8. The pages that aren't written are never touched.
  Bytes text = Bytes::allocate(3 * bytes.size());
  char* from = const_cast<char*>(bytes.data());
  char* to = reinterpret_cast<char*>(text.mutable_data());
  size_t unread = bytes.size();
  size_t unused = text.size();
  iconv(converter, &from, &unread, &to, &unused);
  if (unread > 0) return std::nullopt;
  return std::string(text.text().substr(0, text.size() - unused));
}

std::string as_utf8(std::string_view bytes, std::string_view label) {
  if (bytes.starts_with("\xef\xbb\xbf")) return std::string(bytes.substr(3));
  if (!bytes.starts_with("\xff\xfe") && !bytes.starts_with("\xfe\xff")) return std::string(bytes);
  std::optional<std::string> text = convert(bytes, "UTF-16", label);
  if (!text) fail("{} starts as UTF-16, but is cut short or damaged", label);
  return *std::move(text);
}

}  // namespace

std::string decode_text(std::string_view bytes, std::string_view label, std::string_view expected) {
  const auto refuse_if_known = [&](std::string_view content) {
    if (!guess_file_kind(content).empty()) fail("{} is not {}{}", label, expected, kind_clause(content));
  };
  refuse_if_known(bytes);
  if (bytes.size() > kMaxTextBytes) {
    fail("{} is not {}: it has {} bytes, and the limit for text is {} GiB", label, expected, bytes.size(),
         kMaxTextBytes >> 30);
  }
  std::string text = as_utf8(bytes, label);
  refuse_if_known(text);
  if (text.find('\0') != std::string::npos) fail("{} is not {}: it is binary, or damaged", label, expected);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  return text;
}

std::string decode_code_page(std::string_view text, std::string_view label, Reporter& reporter) {
  if (convert(text, "UTF-8", label)) return std::string(text);
  std::optional<std::string> converted = convert(text, "WINDOWS-1252", label);
  if (!converted) fail("{} is neither UTF-8 nor Windows-1252; save it as UTF-8", label);
  reporter.note(strformat("{} is not UTF-8, so it is read as Windows-1252", label));
  return *std::move(converted);
}

}  // namespace ingot
