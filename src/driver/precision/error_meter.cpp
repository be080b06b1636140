#include "driver/precision/error_meter.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/npz.h"
#include "driver/common/held_notes.h"
#include "driver/precision/scores.h"
#include "driver/precision/stand_in.h"
#include "runtime/run_plan.h"

namespace ingot {
namespace {

constexpr double kInfinite = std::numeric_limits<double>::infinity();

double largest_error(const NamedTensors& expected, const NamedTensors& got) {
  double largest = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    largest = std::max(largest, error_between(expected[i].tensor, got[i].tensor));
  }
  return largest;
}

}  // namespace

double error_between(const Tensor& exact, const Tensor& got) {
  if (exact.dims() != got.dims()) return kInfinite;
  const Scores scores = score(exact, got, {});
  return scores.non_finite > 0 ? kInfinite : scores.relative_error;
}

ErrorMeter::ErrorMeter(const ir::Graph& graph, IoFormats formats, SampleSource samples, const Target& target,
                       Reporter& reporter)
    : formats_(std::move(formats)), samples_(std::move(samples)) {
  HeldNotes unheard(reporter);
  LoadedPlan exact(compile(graph, exact_engine(target), unheard));
  size_t number = 0;
  samples_([&](const Sample& sample) {
    NamedTensors outputs = exact.run(sample.inputs);
    // They are paired by position, and not every name suits an archive.
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].name = std::to_string(i);
    write_npz(file_of(number++), outputs);
  });
}

std::vector<double> ErrorMeter::errors(Plan plan, const std::vector<size_t>& only) const {
  LoadedPlan engine(std::move(plan));
  std::vector<double> errors;
  size_t next = 0;
  samples_([&](const Sample& sample) {
    const size_t number = next++;
    if (!only.empty() && std::ranges::count(only, number) == 0) return;
    const NamedTensors inputs = with_io_formats(sample.inputs, formats_);
    NamedTensors got;
    try {
      got = engine.run(inputs);
    } catch (const Error&) {
      // fp32 ran it, so rounding has led to a bad index or size.
      errors.push_back(kInfinite);
      return;
    }
    errors.push_back(largest_error(read_npz(file_of(number)), in_model_layout(std::move(got), formats_)));
  });
  return errors;
}

std::filesystem::path ErrorMeter::file_of(size_t sample) const {
  return references_.path() / strformat("{}.npz", sample);
}

}  // namespace ingot
