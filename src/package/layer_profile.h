// The time of each kernel, as a package's demo records it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ingot {

// A kernel's roofline: the work that it must do, and the peak rates of the machine that timed it.
struct LayerRoofline {
  double bytes = 0;
  double flops = 0;
  double ms = 0;  // The shortest time that the kernel could take.
  double peak_gb_per_s = 0;
  double peak_gflop_per_s = 0;
};

struct LayerTime {
  std::string label;    // What the kernel does.
  std::string modules;  // The torch modules fused into it.
  std::string nodes;    // Likewise the ONNX nodes.
  double mean_ms = 0;
  double percent = 0;
  std::optional<LayerRoofline> roofline;
};

// Reads the profile_layers.json that a package keeps. `label` names the text in errors.
std::vector<LayerTime> parse_profile_json(std::string_view json, std::string_view label);

// Reads a CSV file as the demo writes it, or as a spreadsheet saves it again. The demo appends to the file, so this
// gives the rows of the last run.
std::vector<LayerTime> parse_profile_csv(std::string_view csv, std::string_view label);

}  // namespace ingot
