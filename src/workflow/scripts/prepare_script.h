// The script of `propose --emit-prepare`.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "driver/inputs/dynamic_dims.h"

namespace ingot {

// Without a `model`, the script needs one as its argument.
void write_prepare_script(const std::filesystem::path& script, const std::filesystem::path& model,
                          const std::vector<std::string>& selectors, const DynamicDims& dims);

}  // namespace ingot
