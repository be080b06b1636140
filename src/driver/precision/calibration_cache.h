// TensorRT's calibration cache: a header, then "name: hex" for each tensor, where hex is the float32 bits of a scale.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "compiler/api/compile.h"

namespace ingot {

struct ModelIdentity {
  std::string weights;  // A hash of the model's weights.
  // The name of each layer's activation, by the layer's position among those with weights.
  std::map<int, std::string> layers;
};

struct CalibrationCache {
  std::string calibrator;  // The header's last part: "EntropyCalibration2".
  Ranges ranges;           // Each is 127 times the scale. TensorRT also writes useless ones, of zero or infinity.
  std::optional<ModelIdentity> model;  // Only a cache that Ingot wrote has it.
};

// `label` names the bytes in errors. Throws if the cache names its model but lacks the line that ends it.
CalibrationCache parse_calibration_cache(std::string_view bytes, std::string_view label);

// A tensor whose name has a line break is left out, since it couldn't be read back.
std::string to_string(const CalibrationCache& cache);

}  // namespace ingot
