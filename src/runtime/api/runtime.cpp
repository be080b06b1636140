#include "ingot/runtime.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/version.h"
#include "runtime/engine_file.h"
#include "runtime/load_program.h"
#include "runtime/roofline.h"
#include "runtime/state.h"

namespace ingot {
namespace {

TensorInfo describe_port(const Port& port) {
  TensorInfo info{.name = port.name,
                  .dtype = port.dtype,
                  .min_shape = lowest_dims(port.shape),
                  .max_shape = highest_dims(port.shape)};
  for (const Expr& axis : port.shape) info.shape.push_back(axis.is_constant() ? axis.value() : -1);
  return info;
}

LaunchInfo describe_launch(const Plan& plan, const Launch& launch) {
  LaunchInfo info{.kernel = plan.kernels[launch.kernel].entry, .label = launch.label};
  const auto add = [](std::vector<std::string>& names, const std::string& name) {
    if (!name.empty() && std::ranges::find(names, name) == names.end()) names.push_back(name);
  };
  for (const int origin : launch.origins) {
    add(info.modules, plan.main().origins[origin].module_path);
    add(info.nodes, plan.main().origins[origin].node);
  }
  return info;
}

template <class Info>
const Info& item_at(const std::vector<Info>& items, size_t index, std::string_view noun) {
  if (index >= items.size()) fail("there is no {} {}: this engine has {}", noun, index, items.size());
  return items[index];
}

void check_iterations(int iterations) {
  if (iterations < 1) fail("there must be at least 1 iteration, but {} were asked for", iterations);
}

}  // namespace

const char* version() { return version_string(); }

size_t element_size(DType dtype) { return size_of(dtype); }

const char* dtype_name(DType dtype) { return name_of(dtype).data(); }

std::string describe_engine(const std::string& path) {
  const std::string summary = summarize(read_engine(path));
  // `ingot verify` looks for this line in a package's log, to tell which engine gave the outputs.
  return strformat("{}hash       {}\n", summary, content_hash(map_file(path).text()));
}

struct __attribute__((visibility("hidden"))) Engine::State {
  std::unique_ptr<const Program> program;
  int device = 0;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<LaunchInfo> launches;
};

Engine::Engine(const std::string& path, int device) {
  State state{.program = load_program(read_engine(path), device), .device = device};
  const Plan& plan = state.program->plan();
  for (const Port& port : plan.main().inputs) state.inputs.push_back(describe_port(port));
  for (const Port& port : plan.main().outputs) state.outputs.push_back(describe_port(port));
  for (const Launch& launch : plan.main().launches) state.launches.push_back(describe_launch(plan, launch));
  state_ = std::make_shared<const State>(std::move(state));
}

bool Engine::uses_gpu() const { return state_->program->plan().requirements.backend == Backend::cuda; }
size_t Engine::input_count() const { return state_->inputs.size(); }
size_t Engine::output_count() const { return state_->outputs.size(); }
size_t Engine::launch_count() const { return state_->launches.size(); }
const TensorInfo& Engine::input(size_t index) const { return item_at(state_->inputs, index, "input"); }
const TensorInfo& Engine::output(size_t index) const { return item_at(state_->outputs, index, "output"); }
const LaunchInfo& Engine::launch(size_t index) const { return item_at(state_->launches, index, "launch"); }

struct __attribute__((visibility("hidden"))) Context::State {
  Engine engine;
  std::optional<ingot::State> model_state;
  Bindings bindings;
  std::unique_ptr<Executor> executor;

  Bindings& complete_bindings() {
    bindings.check_complete();
    return bindings;
  }
};

Context::Context(const Engine& engine) {
  const Program& program = *engine.state_->program;
  state_ = std::make_unique<State>(State{engine, std::nullopt, Bindings(program.plan()), program.make_executor()});
  if (!program.plan().state.empty()) state_->bindings.bind_state(state_->model_state.emplace(program));
}

Context::Context(Context&& other) noexcept = default;
Context& Context::operator=(Context&& other) noexcept = default;
Context::~Context() = default;

void Context::bind_input(std::string_view name, const void* data, DType dtype, const Dims& shape, Memory memory) {
  state_->bindings.bind_input(name, data, dtype, shape, memory == Memory::device);
}

void Context::bind_output(std::string_view name, void* data, size_t capacity, Memory memory) {
  state_->bindings.bind_output(name, data, capacity, memory == Memory::device);
}

const Dims& Context::output_shape(std::string_view name) { return state_->bindings.output_dims(name); }

void Context::run() {
  state_->executor->enqueue(state_->complete_bindings(), std::nullopt);
  wait();
}

void Context::enqueue(void* stream) { state_->executor->enqueue(state_->complete_bindings(), stream); }

void Context::wait() { state_->executor->wait(); }

std::vector<double> Context::benchmark(int iterations, int warmup) {
  check_iterations(iterations);
  if (warmup < 0) fail("the number of warm-up runs can't be negative, but is {}", warmup);
  return state_->executor->time(state_->complete_bindings(), warmup, iterations);
}

std::vector<double> Context::profile(int iterations) {
  check_iterations(iterations);
  return state_->executor->profile(state_->complete_bindings(), iterations);
}

std::vector<std::optional<Roofline>> Context::roofline() {
  const SymbolValues& sizes = state_->complete_bindings().dimensions();
  const Engine::State& engine = *state_->engine.state_;
  const Plan& plan = engine.program->plan();
  return roofline_of(plan.main(), sizes,
                     state_->engine.uses_gpu() ? cuda::rated_peaks(engine.device) : cpu::measure_peaks(plan));
}

}  // namespace ingot
