// A plan on disk.
#pragma once

#include <filesystem>

#include "runtime/plan.h"

namespace ingot {

// Raised by any change that an older runtime would misread. Every released version stays readable.
constexpr uint32_t kEngineFormatVersion = 3;
constexpr uint32_t kOldestEngineFormatVersion = 2;

// The same plan always gives the same bytes.
void write_engine(const Plan& plan, const std::filesystem::path& path);

// Checks the version, the checksums and the plan. Kernels and weights point into the mapped file.
Plan read_engine(const std::filesystem::path& path);
// `label` names the bytes in errors.
Plan parse_engine(const Bytes& bytes, std::string_view label);

}  // namespace ingot
