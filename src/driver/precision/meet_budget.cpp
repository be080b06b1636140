#include "driver/precision/meet_budget.h"

#include <algorithm>

#include "base/error.h"
#include "driver/precision/error_budget.h"
#include "driver/precision/stand_in.h"

namespace ingot {
namespace {

// Tuning changes the order of sums, and so the error a little. If that breaks the budget, the search aims lower.
constexpr int kMostSearches = 4;
constexpr double kTightening = 0.9;

}  // namespace

void meet_budget(Draft& draft) {
  CompileOptions& options = draft.options;
  const std::optional<double> max_error = draft.report.max_error;
  if (!max_error || (options.precision == Precision::fp32 && draft.users_pins.empty())) return;

  const ErrorMeter meter(draft.model, draft.formats, draft.samples(), options.target, draft.reporter);
  const auto measure = [&] {
    Reporter silent;
    draft.reporter.progress("measuring the error", 0, 0);
    return std::ranges::max(meter.errors(options.target.present
                                             ? draft.compiled.plan
                                             : compile(draft.graph, trial_engine(draft.graph, options), silent)));
  };
  const CompileOptions start = options;
  Widening widening;
  double aim = *max_error;
  double error = measure();
  for (int searches = 0; error > *max_error; ++searches, aim *= kTightening) {
    if (searches == kMostSearches) fail("--max-error can't be met: the tuned engine's error is {:.3g}", error);
    widening = widen_to_meet(aim, draft.graph, start, draft.users_pins, meter, draft.reporter);
    options.choices.pinned = widening.pins;
    draft.compile();
    error = measure();
  }
  for (const WidenedLayer& layer : widening.layers) draft.record_widened(layer.origins, layer.precision, "max-error");
  draft.report.measured_error = error;
  if (options.target.present) return;
  draft.reporter.note(strformat("the error was measured on this machine's CPU{}, and {} rounds a little differently",
                                options.precision == Precision::tf32 ? ", which has no tf32" : "",
                                options.target.name));
}

}  // namespace ingot
