// From a plugin's source to its binaries.
#pragma once

#include <filesystem>
#include <string>

#include "base/reporter.h"
#include "compiler/external/contract.h"
#include "compiler/toolchain/target.h"

namespace ingot::kernelgen {

// Compiles each kernel that the contract launches. `path` only names the source.
external::Plugin compile_plugin(const external::Contract& contract, const std::filesystem::path& path,
                                const std::string& source, const Target& target, Reporter& reporter);

}  // namespace ingot::kernelgen
