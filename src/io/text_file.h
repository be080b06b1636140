// What every reader of text starts with.
#pragma once

#include <exception>
#include <string>
#include <string_view>

#include "base/reporter.h"

namespace ingot {

// A file's text without a byte order mark, and converted from the UTF-16 that one announces. If its lines all end in a
// lone CR, they get LF. A file that is empty, too large or not text is refused as "`label` is not `expected`".
std::string decode_text(std::string_view bytes, std::string_view label, std::string_view expected);

// For what a spreadsheet may have saved: text that isn't UTF-8 is converted from Windows-1252, with a note.
std::string decode_code_page(std::string_view text, std::string_view label, Reporter& reporter);

// Returns `json`, unless it is cut short, or nested so deep that copying a part of it could exhaust the stack.
std::string_view checked_json(std::string_view json);

// Throws unless a document's `format_version` is the one that is due.
void check_format_version(int found, int due);

// The message, without the JSON library's own number for it.
std::string json_problem(const std::exception& error);

}  // namespace ingot
