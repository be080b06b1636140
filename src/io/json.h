// What the readers of JSON share, on top of nlohmann-json.
#pragma once

#include <exception>
#include <string>
#include <string_view>

namespace ingot {

// Whether the text nests arrays and objects more than `most` deep. Copying such a value could exhaust the stack.
bool is_nested_deeper(std::string_view json, int most);

// Returns `json`, and throws if it is nested deeper than any file may be.
std::string_view checked_json(std::string_view json);

// Replaces what is not UTF-8 with U+FFFD, since JSON can hold nothing else.
std::string with_valid_utf8(std::string_view text);

// Throws unless a document's `format_version` is the one that this Ingot reads.
void check_format_version(int found, int expected);

// The error's message, without the JSON library's own number for it.
std::string json_problem(const std::exception& error);

}  // namespace ingot
