#include "io/text_file.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/error.h"
#include "base/file_kind.h"

namespace ingot {
namespace {

constexpr size_t kMaxTextBytes = size_t{1} << 30;
constexpr int kMaxJsonNesting = 64;
constexpr size_t kLongestProblem = 300;  // The library quotes all of an unfinished token.

struct Conversion {
  std::string text;
  size_t read = 0;  // Fewer than all the bytes, if the next one is not of the encoding.
};

Conversion convert(std::string_view bytes, const char* encoding, std::string_view label) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1)
    fail("{} seems to be {}, which this system can't convert; save it as UTF-8", label, encoding);
  std::string text;
  std::array<char, 4096> piece{};
  char* from = const_cast<char*>(bytes.data());
  size_t left = bytes.size();
  for (bool full = true; full;) {
    char* to = piece.data();
    size_t room = piece.size();
    full = iconv(converter, &from, &left, &to, &room) == static_cast<size_t>(-1) && errno == E2BIG;
    text.append(piece.data(), to);
  }
  iconv_close(converter);
  return {std::move(text), bytes.size() - left};
}

std::string as_utf8(std::string_view bytes, std::string_view label) {
  if (bytes.starts_with("\xef\xbb\xbf")) return std::string(bytes.substr(3));
  if (!bytes.starts_with("\xff\xfe") && !bytes.starts_with("\xfe\xff")) return std::string(bytes);
  Conversion result = convert(bytes, "UTF-16", label);
  if (result.read < bytes.size()) fail("{} starts as UTF-16, but isn't at byte {}", label, result.read);
  return std::move(result.text);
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
  if (convert(text, "UTF-8", label).read == text.size()) return std::string(text);
  Conversion result = convert(text, "WINDOWS-1252", label);
  if (result.read < text.size()) fail("{} is neither UTF-8 nor Windows-1252; save it as UTF-8", label);
  reporter.note(strformat("{} is not UTF-8, so it is read as Windows-1252", label));
  return std::move(result.text);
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
