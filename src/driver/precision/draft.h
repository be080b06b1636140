// An engine while its precision is being settled. Each step looks at it, widens some layers and compiles it again.
#pragma once

#include "compiler/api/compile.h"
#include "driver/common/held_notes.h"
#include "driver/inputs/io_formats.h"
#include "driver/inputs/samples.h"
#include "driver/precision/precision_pins.h"
#include "driver/precision/precision_report.h"

namespace ingot {

struct Draft {
  // Refuses a sample that doesn't fit the formats. `dataset` may be empty.
  Draft(ir::Graph model, IoFormats formats, Sample sample, SampleSource dataset, CompileOptions options,
        Reporter& reporter);

  // Replaces `compiled` by what `options` now give.
  void compile();
  // The sample and then the others, in the model's own formats. This must outlive the result.
  SampleSource samples() const;
  void record_widened(std::span<const int> origins, Precision precision, const std::string& reason);

  const ir::Graph model;
  const IoFormats formats;
  const ir::Graph graph;  // The model in the engine's formats.
  const Sample sample;
  const SampleSource dataset;
  Reporter& reporter;

  std::optional<Sample> louder;  // Stands in for a dataset, if the sample is too quiet to try the ranges.
  CompileOptions options;
  Pins users_pins;  // No step changes these.
  Compilation compiled;
  HeldNotes notes;  // Of `compiled`.
  PrecisionReport report;
};

}  // namespace ingot
