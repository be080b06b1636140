#include "driver/build_engine.h"

#include <algorithm>

#include "base/error.h"
#include "driver/common/first_few.h"
#include "driver/common/held_notes.h"
#include "driver/precision/error_budget.h"
#include "driver/precision/graph_queries.h"
#include "driver/precision/overflow.h"
#include "driver/precision/stand_in.h"
#include "runtime/watched_plan.h"

namespace ingot {
namespace {

// Tuning changes the order of sums, and so the error a little. If that breaks the budget, the search aims lower.
constexpr int kMostSearches = 4;
constexpr double kTightening = 0.9;

class CarefulCompiler {
 public:
  CarefulCompiler(const CarefulJob& job, CompileOptions options, Reporter& reporter)
      : job_(job),
        graph_(with_io_formats(job.graph, job.formats)),
        options_(std::move(options)),
        reporter_(reporter),
        notes_(reporter) {}

  CarefulPlan run() {
    with_io_formats(job_.sample.inputs, job_.formats);  // Refuses a sample that doesn't fit before the long work.
    options_.choices = choices_for(job_.graph, options_, job_.precision, job_.dataset, reporter_);
    users_pins_ = options_.choices.pinned;
    recompile();
    avoid_overflow();
    report_.max_error = job_.max_error;
    if (job_.max_error && (options_.precision != Precision::fp32 || !users_pins_.empty())) meet(*job_.max_error);
    notes_.release();
    for (const Layer& layer : layers_of(graph_, options_.target, options_.precision, options_.choices)) {
      report_.flops[layer.precision] += layer.flops;
    }
    return {std::move(compiled_.plan), std::move(report_)};
  }

 private:
  void recompile() {
    compiled_ = {};
    notes_.discard();
    compiled_ = compile_in_full(graph_, options_, notes_);
  }

  void for_each(const SampleVisitor& visit) const {
    try {
      visit(job_.sample);
    } catch (const Error& error) {
      fail("{}: {}", job_.sample.name, error.what());
    }
    if (job_.dataset) job_.dataset(visit);
  }

  void record(std::span<const int> origins, Precision precision, const std::string& reason) {
    for (const std::string& name : short_names(graph_, origins)) report_.widened.push_back({name, precision, reason});
  }

  std::vector<Overflow> look_for_overflows() {
    const SampleSource samples = [&](const SampleVisitor& visit) {
      for_each([&](const Sample& sample) { visit({sample.name, with_io_formats(sample.inputs, job_.formats)}); });
    };
    try {
      return find_overflows(graph_, options_, compiled_, samples, reporter_);
    } catch (const Error& error) {
      // Compiling for another machine needs no C++ compiler on this one, nor a sample that runs.
      if (options_.target.present) throw;
      const std::string kernel = find_gpu_kernel(graph_);
      const std::string reason = kernel.empty() ? strformat("this machine's CPU can't run the model: {}", error.what())
                                                : strformat("{} runs only on a GPU; compile on {} to have it checked",
                                                            kernel, options_.target.name);
      if (job_.dataset && kernel.empty()) throw;
      if (job_.dataset) fail("--dataset can't be used to look for overflow here, since {}", reason);
      reporter_.note("overflow in fp16 is not ruled out, since " + reason);
      return {};
    }
  }

  void avoid_overflow() {
    const bool measurable = options_.target.present || !job_.max_error;
    const Precision wide = options_.target.sm >= 80 && measurable ? Precision::tf32 : Precision::fp32;
    std::vector<int> widened;
    std::vector<Overflow> found = look_for_overflows();
    const std::vector<Overflow> at_first = found;
    for (; !found.empty(); found = look_for_overflows()) {
      const size_t before = widened.size();
      for (const Overflow& overflow : found) {
        for (const int origin : overflow.tensor.users) {
          if (options_.choices.pinned.emplace(origin, wide).second) widened.push_back(origin);
        }
      }
      if (widened.size() == before) break;
      recompile();
    }
    std::ranges::sort(widened);
    record(widened, wide, "overflow");
    if (!widened.empty()) {
      reporter_.note(strformat("{}, so these are kept in {}: {}", describe(at_first), name_of(wide),
                               first_few(short_names(graph_, widened))));
    }
    if (!found.empty()) {
      reporter_.note(strformat("{}, but it stays in fp16{}", describe(found),
                               users_pins_.empty() ? "; try -p bf16" : ", as --keep-precision asks"));
    }
  }

  // Names the first that is past the limit, rather than near it.
  std::string describe(const std::vector<Overflow>& found) const {
    const auto past = std::ranges::find_if(found, [](const Overflow& one) { return one.peak > kLargestFp16; });
    const auto& [tensor, peak] = past != found.end() ? *past : found.front();
    const std::vector<int>& origins = tensor.weight || tensor.sources.empty() ? tensor.users : tensor.sources;
    const std::string_view part = tensor.weight ? "a weight" : (tensor.sources.empty() ? "the input" : "the result");
    return strformat("{} of {} reaches {:.3g}, and fp16 overflows past {:g}", part,
                     origins.empty() ? "the model" : ingot::describe(graph_.origins[origins.back()]), peak,
                     kLargestFp16);
  }

  void meet(double budget) {
    const ErrorMeter meter(
        job_.graph, job_.formats, [&](const SampleVisitor& visit) { for_each(visit); }, options_.target, reporter_);
    const auto measure = [&] {
      Reporter silent;
      reporter_.progress("measuring the error", 0, 0);
      return std::ranges::max(meter.errors(
          options_.target.present ? compiled_.plan : compile(graph_, trial_engine(graph_, options_), silent)));
    };
    const CompileOptions start = options_;
    Widening widening;
    double aim = budget;
    double error = measure();
    for (int searches = 0; error > budget; ++searches, aim *= kTightening) {
      if (searches == kMostSearches) fail("--max-error can't be met: the tuned engine's error is {:.3g}", error);
      widening = widen_to_meet(aim, graph_, start, users_pins_, meter, reporter_);
      options_.choices.pinned = widening.pins;
      recompile();
      error = measure();
    }
    for (const WidenedLayer& layer : widening.layers) record(layer.origins, layer.precision, "max-error");
    report_.measured_error = error;
    if (options_.target.present) return;
    reporter_.note(strformat("the error was measured on this machine's CPU{}, and {} rounds a little differently",
                             options_.precision == Precision::tf32 ? ", which has no tf32" : "", options_.target.name));
  }

  const CarefulJob& job_;
  const ir::Graph graph_;  // In the engine's formats.
  CompileOptions options_;
  Reporter& reporter_;
  HeldNotes notes_;  // Of `compiled_`.
  Pins users_pins_;
  Compilation compiled_;
  PrecisionReport report_;
};

}  // namespace

CarefulPlan compile_carefully(const CarefulJob& job, CompileOptions options, Reporter& reporter) {
  const bool on_gpu = options.target.present && options.target.backend == Backend::cuda;
  const std::future<void> opening = on_gpu && may_overflow(options.precision) ? open_gpu_ahead() : std::future<void>();
  return CarefulCompiler(job, std::move(options), reporter).run();
}

}  // namespace ingot
