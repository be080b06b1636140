#pragma once

#include "driver/precision/draft.h"

namespace ingot {

// Widens layers until the engine's error against fp32 is within `report.max_error`, on the sample and on the dataset.
void meet_budget(Draft& draft);

}  // namespace ingot
