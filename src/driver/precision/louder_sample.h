// A sample that stays far below the calibrated ranges can't show that they clip, so errors are also measured on a
// louder one.
#pragma once

#include "driver/inputs/io_formats.h"
#include "driver/precision/measure_ranges.h"

namespace ingot {

// Returns the sample with each input of small values scaled up to its range, and with noise in place of one that is all
// zeros. It returns nothing if no input needs that.
std::optional<Sample> louder_sample(const Sample& sample, const Ranges& ranges, const IoFormats& formats);

}  // namespace ingot
