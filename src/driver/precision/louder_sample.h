// A sample that stays far below the calibrated ranges can't show that they clip, so errors are also measured on a
// louder one.
#pragma once

#include "driver/inputs/io_formats.h"
#include "driver/precision/measure_ranges.h"

namespace ingot {

// The sample with each quiet input scaled up to its range, and with noise for one that is all zeros. Nothing if no
// input is quiet.
std::optional<Sample> louder_sample(const Sample& sample, const Ranges& ranges, const IoFormats& formats);

}  // namespace ingot
