#pragma once

#include <filesystem>

namespace ingot::farm {

// Throws if the model has a node that carries a kernel of its own, even in a branch that is never taken.
void refuse_native_code(const std::filesystem::path& model);

}  // namespace ingot::farm
