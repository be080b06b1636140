// The C++ compiler that $CXX names, else c++, or for another processor its cross compiler.
#pragma once

#include <memory>
#include <span>

#include "compiler/toolchain/source_compiler.h"

namespace ingot {

std::unique_ptr<SourceCompiler> make_host_compiler(const Target& target, std::span<const Header> headers);

}  // namespace ingot
