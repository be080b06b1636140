// Commands and scripts for a POSIX shell.
#pragma once

#include <filesystem>
#include <string>

namespace ingot {

// One word that no program takes for an option, nor tar for a remote file. It has quotes only if it needs them.
std::string shell_path(const std::filesystem::path& path);

// Makes the file executable.
void write_script(const std::filesystem::path& path, std::string_view text);

}  // namespace ingot
