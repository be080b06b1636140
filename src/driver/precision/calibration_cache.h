// TensorRT's calibration cache: a header, then "name: hex" for each tensor, where hex is the float32 bits of a scale.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "compiler/api/compile.h"

namespace ingot {

struct ModelIdentity {
  std::string weights;                // A hash.
  std::map<int, std::string> layers;  // The name of each one's data, by the layer's place among those with weights.
};

struct CalibrationCache {
  std::string calibrator;  // The header's last part: "EntropyCalibration2".
  Ranges ranges;           // Each is 127 times the scale. TensorRT also writes useless ones, of zero or infinity.
  std::optional<ModelIdentity> model;  // Only a cache that Ingot wrote has it.
};

// `label` names the bytes in errors. Throws if the cache names its model but lacks the line that ends it.
CalibrationCache parse_calibration_cache(std::string_view bytes, std::string_view label);

// A name that would not read back, for a line break in it, is left out.
std::string to_string(const CalibrationCache& cache);

}  // namespace ingot
