// profile_layers.csv, as the packaged demo writes it or a spreadsheet saves it again.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ingot {

// What a kernel has to do, and what the machine that timed it can.
struct LayerRoof {
  double bytes = 0;
  double flops = 0;
  double ms = 0;  // The least that it could take.
  double peak_gb_per_s = 0;
  double peak_gflop_per_s = 0;
};

struct LayerTime {
  std::string label;    // What the kernel does.
  std::string modules;  // The torch modules fused into it.
  std::string nodes;    // Likewise the ONNX nodes.
  double mean_ms = 0;
  double percent = 0;
  std::optional<LayerRoof> roof;
};

// The demo appends to the file, so this gives the rows of the last run. `label` names the text in errors.
std::vector<LayerTime> parse_layer_profile(std::string_view csv, std::string_view label);

}  // namespace ingot
