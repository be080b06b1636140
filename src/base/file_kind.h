// Tells what a file is from its name or its first bytes: to choose its reader, or for the error of one that can't read
// it.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace ingot {

// With its dot, and in lower case.
std::string extension_of(const std::filesystem::path& file);

bool is_gzip(std::string_view bytes);
bool is_engine(std::string_view bytes);
// The text that a failed download leaves in place of a file: a Git LFS pointer, or a web page.
bool is_placeholder(std::string_view bytes);

// To follow "it is": "empty", "a Git LFS pointer, ...". Empty if there is no telling.
std::string_view guess_file_kind(std::string_view bytes);

// To end an error: ": it is empty", or nothing.
std::string kind_clause(std::string_view bytes);

}  // namespace ingot
