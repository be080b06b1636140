// Commands and scripts for a POSIX shell.
#pragma once

#include <filesystem>
#include <string>

namespace ingot {

// Spells a path as one shell word that no program takes for an option, and that tar doesn't take for a remote file. It
// is quoted only if it must be.
std::string shell_path(const std::filesystem::path& path);

// Makes the file executable.
void write_script(const std::filesystem::path& path, std::string_view text);

}  // namespace ingot
