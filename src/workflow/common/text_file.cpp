#include "workflow/common/text_file.h"

#include <iconv.h>

#include "base/error.h"
#include "base/file_kind.h"

namespace ingot {
namespace {

constexpr size_t kMaxTextBytes = size_t{1} << 30;
constexpr int kMaxJsonNesting = 64;
constexpr size_t kLongestProblem = 300;  // The library quotes all of an unfinished token.

std::string as_utf8(std::string_view bytes, std::string_view label) {
  if (bytes.starts_with("\xef\xbb\xbf")) return std::string(bytes.substr(3));
  if (!bytes.starts_with("\xff\xfe") && !bytes.starts_with("\xfe\xff")) return std::string(bytes);
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1)
    fail("{} is UTF-16, which this system can't convert; save it as UTF-8", label);
  std::string text(2 * bytes.size(), '\0');
  char* from = const_cast<char*>(bytes.data());
  char* to = text.data();
  size_t left = bytes.size();
  size_t room = text.size();
  iconv(converter, &from, &left, &to, &room);
  iconv_close(converter);
  if (left > 0) fail("{} starts as UTF-16, but isn't at byte {}", label, bytes.size() - left);
  return text.substr(0, text.size() - room);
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
  return text;
}

std::string_view checked_json(std::string_view json) {
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < json.size(); ++i) {
    if (json[i] == '"') {
      quoted = !quoted;
    } else if (quoted) {
      if (json[i] == '\\') ++i;
    } else if (json[i] == '[' || json[i] == '{') {
      if (++depth > kMaxJsonNesting) fail("it is nested more than {} deep", kMaxJsonNesting);
    } else if (json[i] == ']' || json[i] == '}') {
      --depth;
    }
  }
  if (depth > 0 && json.find_first_of("[{") == json.find_first_not_of(" \t\r\n")) {
    fail("it is cut short, or lacks a closing quote or bracket");
  }
  return json;
}

void check_format_version(int found, int due) {
  if (found != due) fail("it has format version {}, but this Ingot reads version {}", found, due);
}

std::string json_problem(const std::exception& error) {
  std::string_view message = error.what();
  if (!message.starts_with("[json.exception.")) return std::string(message);
  message.remove_prefix(message.find("] ") + 2);
  return strformat("{}{}", message.substr(0, kLongestProblem), message.size() > kLongestProblem ? "..." : "");
}

}  // namespace ingot
