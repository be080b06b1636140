// Presents the demo's measurements. All times are in milliseconds.
#pragma once

#include <ingot/runtime.h>

#include <optional>
#include <string>
#include <vector>

namespace demo {

void print_latency(std::vector<double> times, int warmup);

// One of each for each of the function's launches.
struct Profile {
  std::vector<double> means;
  std::vector<std::optional<ingot::Roofline>> rooflines;
};

void print_profile(const ingot::FunctionInfo& function, const Profile& profile);
void append_profile_csv(const std::string& path, const ingot::FunctionInfo& function, const Profile& profile,
                        int iterations);
// Replaces the file.
void write_profile_json(const std::string& path, const ingot::FunctionInfo& function, const Profile& profile,
                        int iterations);

}  // namespace demo
