// Finds the tensors that fp16 can't hold, by looking at all that an engine stores as it runs.
#pragma once

#include "driver/precision/draft.h"

namespace ingot {

constexpr float kLargestFp16 = 65504;

// An 8-bit model keeps the rest of its tensors in fp16.
inline bool may_overflow(Precision precision) { return precision == Precision::fp16 || is_quantized(precision); }

// Widens the layers around each tensor that overflows on the sample or on the dataset. Throws if the user's pins
// prevent that.
void avoid_overflow(Draft& draft);

}  // namespace ingot
