// Loads native code from memory, which needs no file system that allows execution.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

namespace ingot {

// A handle for dlsym.
using SharedObject = std::unique_ptr<void, int (*)(void*)>;

// Loads one from the bytes of its file. It throws the loader's reason.
SharedObject load_shared_object(std::string_view bytes);

bool is_on_noexec_mount(const std::filesystem::path& path);

}  // namespace ingot
