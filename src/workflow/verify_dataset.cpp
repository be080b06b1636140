#include "workflow/verify_dataset.h"

#include <algorithm>
#include <limits>
#include <map>

#include "base/error.h"
#include "driver/inputs/engine_ranges.h"
#include "driver/inputs/extreme_sizes.h"
#include "driver/precision/reference_plan.h"
#include "runtime/run_plan.h"
#include "workflow/packages/package_record.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

// Failures past this many samples are only counted.
constexpr int64_t kMostNamed = 3;

// Or the dataset would be blamed for not fitting the wrong model.
void check_same_input(const fs::path& onnx, const onnx::DeclaredInput& input, const Port& port,
                      const PackageVerdict& package) {
  const IoFormat* format = find_format(package.info.io_formats, port.name);
  Shape shape = port.shape;
  if (format != nullptr && format->channels_last) std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  const auto fits = [](int64_t size, const Expr& taken) {
    return size < 0 || (taken.lowest() <= size && size <= taken.highest());
  };
  if ((format != nullptr || input.dtype == port.dtype) && std::ranges::equal(input.dims, shape, fits)) return;
  fail("{} takes '{}' as {}, but {} takes it as {}{}; pass the model that it was compiled from, {}", onnx.string(),
       input.name, describe_type(input), package.path, name_of(port.dtype), to_string(port.shape), package.info.model);
}

// A stacked file is cut into batches like the package's own sample.
std::vector<SampleInput> inputs_of(const fs::path& onnx, const Plan& plan, const PackageVerdict& package) {
  SymbolValues sizes;
  for (const auto& [dimension, sample] : package.info.dimensions) sizes[dimension.name] = sample;
  const std::vector<onnx::DeclaredInput> declared = onnx::declared_inputs(onnx);
  if (!std::ranges::is_permutation(declared, plan.inputs, {}, &onnx::DeclaredInput::name, &Port::name)) {
    const auto name = [](const auto& input) { return input.name; };
    fail("{} takes the inputs {}, but {} takes {}; pass the model that it was compiled from, {}", onnx.string(),
         join(declared, ", ", name), package.path, join(plan.inputs, ", ", name), package.info.model);
  }
  std::vector<SampleInput> inputs = sample_inputs(declared, {}, ranges_of(plan, package.info.io_formats));
  for (SampleInput& input : inputs) {
    const Port& port = *std::ranges::find(plan.inputs, input.declared.name, &Port::name);
    check_same_input(onnx, input.declared, port, package);
    input.batch = port.shape.empty() ? 1 : evaluate(port.shape[0], sizes);
  }
  return inputs;
}

// Gathers the scores of many samples.
class Tally {
 public:
  explicit Tally(PackageVerdict& package) : package_(package) {}

  void add(const std::string& sample, const PackageVerdict& judged) {
    ++samples_;
    for (const OutputVerdict& output : judged.outputs) {
      auto known = std::ranges::find(outputs_, output.name, [](const Output& one) { return one.spread.name; });
      if (known == outputs_.end()) known = outputs_.insert(known, {.spread = {.name = output.name}});
      known->add(sample, output);
    }
    if (judged.passed() || ++failed_ > kMostNamed) return;
    for (const std::string& failure : judged.failures)
      package_.failures.push_back(strformat("on {}, {}", sample, failure));
  }

  void finish() {
    if (failed_ > kMostNamed)
      package_.failures.push_back(strformat("in all, {} of {} samples fail", failed_, samples_));
    package_.samples = samples_;
    for (Output& output : outputs_) {
      output.spread.relative_error = summarize(output.errors);
      if (output.ranked > 0) output.spread.top_k = {output.k, output.agreement / static_cast<double>(output.ranked)};
      package_.spreads.push_back(output.spread);
    }
  }

 private:
  struct Output {
    OutputSpread spread;
    std::vector<double> errors;
    double worst = -1;
    int k = 0;
    int64_t ranked = 0;
    double agreement = 0;  // Summed over those.

    void add(const std::string& sample, const OutputVerdict& output) {
      const std::optional<Scores>& scores = output.scores;
      const double error =
          scores && scores->non_finite == 0 ? scores->relative_error : std::numeric_limits<double>::infinity();
      errors.push_back(error);
      if (error > worst) spread.worst_sample = sample;
      worst = std::max(worst, error);
      spread.failed += output.passed ? 0 : 1;
      if (output.error_limit) spread.error_limit = output.error_limit;
      if (!scores || !scores->top_k) return;
      k = std::max(k, scores->top_k->k);
      agreement += scores->top_k->agreement;
      ++ranked;
    }
  };

  PackageVerdict& package_;
  std::vector<Output> outputs_;
  int64_t samples_ = 0;
  int64_t failed_ = 0;
};

class Trial {
 public:
  Trial(PackageVerdict& package, LoadedPlan& engine, const fs::path& onnx, const VerifyOptions& options,
        Reporter& reporter)
      : package_(package), engine_(engine), onnx_(onnx), options_(options), reporter_(reporter), tally_(package) {}

  void run(const Dataset& dataset) {
    for_each_sample(dataset, inputs_of(onnx_, engine_.plan(), package_), reporter_, [&](const Sample& sample) {
      NamedTensors got;
      try {
        got = run_engine(sample);
      } catch (const Error& error) {
        fail("{} can't run it: {}", package_.path, error.what());
      }
      if (!reference_) begin_with(sample);
      judge(sample, reference_->run(sample.inputs), got);
    });
    const std::vector<Sample> extremes = at_extreme_sizes(reference_->plan(), first_);
    const auto varies = [](const Dimension& size) { return !size.is_computed() && size.min < size.max; };
    if (extremes.empty() && std::ranges::any_of(engine_.plan().dimensions, varies)) {
      reporter_.note(
          strformat("{} is not tried at the ends of its ranges, since no sizes near them were found that it takes",
                    package_.path));
    }
    for (const Sample& sample : extremes) try_made_up(sample);
    tally_.finish();
    for (const auto& [output, unchecked] : all_nan_) {
      reporter_.note(
          strformat("the reference's '{}' is all NaN on {} sample(s), first on {}, so they check no number of it",
                    output, unchecked.count, unchecked.first));
    }
  }

 private:
  struct Unchecked {
    std::string first;
    int64_t count = 0;
  };

  void begin_with(const Sample& sample) {
    const std::vector<onnx::DynamicAxis> ranges = ranges_of(engine_.plan(), package_.info.io_formats);
    reference_ = std::make_unique<LoadedPlan>(compile_reference(onnx_, sample.inputs, sample.name, ranges, reporter_));
    first_ = sample;
  }

  NamedTensors run_engine(const Sample& sample) {
    const IoFormats& formats = package_.info.io_formats;
    return in_model_layout(engine_.run(with_io_formats(sample.inputs, formats)), formats);
  }

  void judge(const Sample& sample, const NamedTensors& expected, const NamedTensors& got) {
    PackageVerdict judged{.info = package_.info};
    judge_outputs(expected, got, options_, judged);
    tally_.add(sample.name, judged);
    for (const auto& [name, tensor] : expected) {
      if (is_all_nan(tensor)) ++all_nan_.try_emplace(name, Unchecked{sample.name}).first->second.count;
    }
  }

  // The model itself may refuse such a sample, as when an index points past a cropped axis.
  void try_made_up(const Sample& sample) {
    reporter_.progress("running the ends of the ranges", 0, 0);
    NamedTensors expected;
    try {
      expected = reference_->run(sample.inputs);
    } catch (const Error& error) {
      reporter_.note(strformat("{} is left out, since the model in fp32 can't run it: {}", sample.name, error.what()));
      return;
    }
    try {
      judge(sample, expected, run_engine(sample));
      package_.extreme_samples.push_back(sample.name);
    } catch (const Error& error) {
      package_.failures.push_back(strformat("it can't run {}: {}", sample.name, error.what()));
    }
  }

  PackageVerdict& package_;
  LoadedPlan& engine_;
  const fs::path& onnx_;
  const VerifyOptions& options_;
  Reporter& reporter_;
  Tally tally_;
  std::unique_ptr<LoadedPlan> reference_;  // Compiled for the first sample.
  Sample first_;
  std::map<std::string, Unchecked> all_nan_;  // By output.
};

}  // namespace

void verify_on_dataset(Verdict& verdict, const Dataset& dataset, const fs::path& onnx, const VerifyOptions& options,
                       Reporter& reporter) {
  verdict.dataset = {.path = dataset.path, .hash = dataset.hash(), .model = onnx};
  for (PackageVerdict& package : verdict.packages) {
    const PackageRecord record = read_package_record(package.path, reporter, WithEngine::yes);
    package.info = record.info;
    Plan plan = plan_of(record, package.path);
    std::unique_ptr<LoadedPlan> engine;
    try {
      engine = std::make_unique<LoadedPlan>(std::move(plan));
    } catch (const Error& error) {
      package.failures.push_back(strformat("it can't run the dataset on this machine: {}", error.what()));
      continue;
    }
    Trial(package, *engine, onnx, options, reporter).run(dataset);
  }
}

}  // namespace ingot
