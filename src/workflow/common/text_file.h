// What every reader of text starts with.
#pragma once

#include <exception>
#include <string>
#include <string_view>

namespace ingot {

// A file's text without a byte order mark, and converted from the UTF-16 that one announces. A file that is empty, too
// large or not text is refused as "`label` is not `expected`".
std::string decode_text(std::string_view bytes, std::string_view label, std::string_view expected);

// Returns `json`, unless it is cut short, or nested so deep that copying a part of it could exhaust the stack.
std::string_view checked_json(std::string_view json);

// Throws unless a document's `format_version` is the one that is due.
void check_format_version(int found, int due);

// The message, without the JSON library's own number for it.
std::string json_problem(const std::exception& error);

}  // namespace ingot
