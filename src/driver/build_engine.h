// Compiles with the accuracy looked after: ranges, pins, overflow and the error budget, in that order.
#pragma once

#include "driver/inputs/io_formats.h"
#include "driver/precision/precision_options.h"
#include "driver/precision/precision_report.h"

namespace ingot {

// All in the model's own formats.
struct CarefulJob {
  ir::Graph graph;
  Sample sample;
  SampleSource dataset;  // May be empty.
  IoFormats formats;
  PrecisionOptions precision;
  std::optional<double> max_error;
};

struct CarefulPlan {
  Plan plan;
  PrecisionReport report;
};

CarefulPlan compile_carefully(const CarefulJob& job, CompileOptions options, Reporter& reporter);

}  // namespace ingot
