#pragma once

#include "driver/precision/draft.h"

namespace ingot {

// Widens layers until the engine's error against fp32 is within `report.max_error`, on the sample and on the dataset.
// Without one, an int8 or fp8 engine is held to its default limits.
void meet_budget(Draft& draft);

}  // namespace ingot
