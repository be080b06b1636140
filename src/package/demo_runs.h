// The runs of a package's own demo that fill its generated/ folder.
#pragma once

#include <filesystem>
#include <string>

#include "base/reporter.h"
#include "runtime/plan.h"

namespace ingot {

// Runs them here, in an unpacked package. On the CPU a slow model is timed for fewer iterations.
void run_demo(const std::filesystem::path& root, Backend backend, Reporter& reporter);

// A shell command for the folder that holds `package` on the target: it unpacks the package and runs them there.
std::string demo_command(const std::filesystem::path& package);

// The folder that this command unpacks into.
std::filesystem::path unpacked_name(const std::filesystem::path& package);

}  // namespace ingot
