// Runs a package's model through Ingot's public API. `run_model` is the part to copy into an application.
#include <ingot/npz.h>
#include <ingot/runtime.h>

#include <cstdio>
#include <cstring>

#include "inputs.h"
#include "options.h"
#include "report.h"

namespace demo {
namespace {

constexpr int kWarmupRuns = 10;
constexpr size_t kFewIterations = 100;  // With fewer, p99 is little more than the maximum.

void say(const Options& options, Verbosity level, const std::string& text) {
  if (options.verbosity < level) return;
  if (level == Verbosity::warning) {
    std::fprintf(stderr, "warning: %s\n", text.c_str());
  } else {
    std::puts(text.c_str());
  }
}

// "logits: float32 [1,1000]"
std::string describe(const ingot::Array& array) {
  std::string shape;
  for (const int64_t size : array.shape) shape.append(shape.empty() ? "" : ",").append(std::to_string(size));
  return array.name + ": " + ingot::dtype_name(array.dtype) + " [" + shape + "]";
}

std::vector<ingot::Array> load_inputs(const ingot::Engine& engine, const Options& options) {
  std::vector<std::string> names(engine.input_count());
  for (size_t i = 0; i < names.size(); ++i) names[i] = engine.input(i).name;
  std::vector<ingot::Array> inputs = ingot::load_npz(options.input, names);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string given = ingot::dtype_name(inputs[i].dtype);
    if (!convert(inputs[i], engine.input(i).dtype, options.input)) continue;
    say(options, Verbosity::warning,
        "'" + names[i] + "' is " + given + ", and is converted to " + ingot::dtype_name(inputs[i].dtype));
  }
  return inputs;
}

size_t bytes_of(const ingot::Array& array) {
  size_t size = ingot::element_size(array.dtype);
  for (const int64_t extent : array.shape) size *= static_cast<size_t>(extent);
  return size;
}

// The context stays bound to the inputs and to the returned outputs.
std::vector<ingot::Array> run_model(const ingot::Engine& engine, ingot::Context& context,
                                    const std::vector<ingot::Array>& inputs) {
  for (const ingot::Array& input : inputs) context.bind_input(input.name, input.data.data(), input.dtype, input.shape);

  std::vector<ingot::Array> outputs(engine.output_count());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const ingot::TensorInfo& info = engine.output(i);
    ingot::Array& output = outputs[i];
    output = {info.name, info.dtype, context.output_shape(info.name), {}};
    output.data.resize(bytes_of(output));
    context.bind_output(info.name, output.data.data(), output.data.size());
  }
  context.run();
  // An output whose shape depends on the data may be smaller than its buffer.
  for (ingot::Array& output : outputs) output.shape = context.output_shape(output.name);
  return outputs;
}

ingot::Array timings_array(const std::vector<double>& times) {
  const std::vector<float> values(times.begin(), times.end());
  ingot::Array array{"benchmark_timings_ms", ingot::DType::f32, {static_cast<int64_t>(values.size())}, {}};
  array.data.resize(values.size() * sizeof(float));
  std::memcpy(array.data.data(), values.data(), array.data.size());
  return array;
}

void run(const Options& options) {
  say(options, Verbosity::verbose, std::string("Ingot runtime ") + ingot::version() + ", loading " + options.engine);
  const ingot::Engine engine(options.engine);
  ingot::Context context(engine);

  const std::vector<ingot::Array> inputs = load_inputs(engine, options);
  for (const ingot::Array& input : inputs) say(options, Verbosity::verbose, "  input " + describe(input));
  std::vector<ingot::Array> results;
  try {
    results = run_model(engine, context, inputs);
  } catch (const ingot::Error& error) {
    throw std::runtime_error("can't run " + options.input + ": " + error.what());
  }
  say(options, Verbosity::info,
      std::string("Ran on the ") + (engine.uses_gpu() ? "GPU" : "CPU") + " with " + options.input);
  for (const ingot::Array& output : results) say(options, Verbosity::info, "  output " + describe(output));

  std::vector<double> times;
  if (options.benchmark) {
    times = context.benchmark(options.iterations, kWarmupRuns);
    print_latency(times, kWarmupRuns);
    if (times.size() < kFewIterations) say(options, Verbosity::warning, "p95 and p99 are rough with so few iterations");
  }
  if (options.profile_layers) {
    const Profile profile{context.profile(options.iterations), context.roofline()};
    print_profile(engine, profile);
    append_profile_csv(options.profile_output, engine, profile, options.iterations);
    say(options, Verbosity::info, "Appended the profile to " + options.profile_output);
    if (!options.profile_json.empty()) write_profile_json(options.profile_json, engine, profile, options.iterations);
  }
  if (!options.output.empty()) {
    for (ingot::Array& output : results) output.data.resize(bytes_of(output));
    if (options.benchmark) results.push_back(timings_array(times));
    ingot::save_npz(options.output, results);
    say(options, Verbosity::info, "Saved the outputs to " + options.output);
  }
}

}  // namespace
}  // namespace demo

int main(int argc, char** argv) {
  // Keeps stdout and stderr in order when both go to one log.
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    const demo::Options options = demo::parse_options(argc, argv);
    if (options.help) {
      std::fputs(demo::usage(), stdout);
      return 0;
    }
    if (options.info) std::fputs(ingot::describe_engine(options.engine).c_str(), stdout);
    if (options.run) demo::run(options);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      throw std::runtime_error("can't write to standard output");
    return 0;
  } catch (const demo::UsageError& error) {
    std::fprintf(stderr, "error: %s; see --help\n", error.what());
    return 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
