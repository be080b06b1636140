#pragma once

#include "runtime/plan.h"

namespace ingot::codegen {

// Visits the segments among the steps and inside their loops and branches, in their order.
template <class Visit>
void for_each_segment(Steps& steps, const Visit& visit) {
  for (Step& step : steps) {
    if (auto* segment = std::get_if<step::Segment>(&step.action)) visit(*segment);
    if (auto* repeat = std::get_if<step::Repeat>(&step.action)) for_each_segment(repeat->body, visit);
    if (auto* branch = std::get_if<step::Branch>(&step.action)) {
      for_each_segment(branch->then, visit);
      for_each_segment(branch->otherwise, visit);
    }
  }
}

}  // namespace ingot::codegen
