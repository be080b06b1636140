// TensorRT's calibration cache: a header, then "name: hex" for each tensor, where hex is the float32 bits of a scale.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace ingot {

// The largest magnitude to represent, by the tensor's ONNX name. It is 127 times the scale.
using Ranges = std::map<std::string, float>;

struct CalibrationCache {
  std::string calibrator;  // The header's last part: "EntropyCalibration2".
  Ranges ranges;           // One that is zero or infinite is of no use, but TensorRT writes such.
};

// `label` names the bytes in errors.
CalibrationCache parse_calibration_cache(std::string_view bytes, std::string_view label);

// A name that would not read back, for a line break in it, is left out.
std::string to_string(const CalibrationCache& cache);

}  // namespace ingot
