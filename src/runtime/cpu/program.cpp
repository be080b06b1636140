#include "runtime/cpu/program.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "base/error.h"
#include "runtime/cpu/module.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/requirements.h"
#include "runtime/steps.h"

namespace ingot::cpu {
namespace {

bool is_aligned(const void* pointer, int64_t alignment) {
  return reinterpret_cast<uintptr_t>(pointer) % alignment == 0;
}

template <class Work>
double milliseconds_for(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

class CpuProgram final : public Program {
 public:
  explicit CpuProgram(Plan source) : Program(std::move(source)), weights_(plan().weights), pool_(ThreadPool::shared()) {
    if (!is_aligned(weights_.data(), kBufferAlignment)) weights_ = Bytes::copy_of(weights_.text());
    for (const Kernel& kernel : plan().kernels) modules_.emplace_back(kernel);
  }

  std::unique_ptr<Executor> make_executor() const override;

  const std::byte* weights() const { return weights_.data(); }
  Entry entry(int kernel) const { return modules_[kernel].entry(); }
  ThreadPool& pool() const { return *pool_; }

 private:
  Bytes weights_;
  std::vector<Module> modules_;
  std::shared_ptr<ThreadPool> pool_;
};

class CpuExecutor final : public Executor, private StepRunner {
 public:
  explicit CpuExecutor(const CpuProgram& program)
      : StepRunner(program.plan()),
        program_(program),
        plan_(program.plan()),
        arena_(Bytes::allocate(plan_.arena_size)),
        faults_(plan_.faults.size()),
        staging_(plan_.inputs.size() + plan_.outputs.size()),
        ports_(staging_.size()) {
    for (const Launch& launch : plan_.launches) {
      calls_.push_back({.entry = program.entry(launch.kernel), .slots = std::vector<int64_t>(launch.arguments.size())});
    }
  }

  void enqueue(Bindings& bindings, std::optional<void*> stream) override {
    if (stream.value_or(nullptr) != nullptr) fail("this engine runs on the CPU, so it can't take a CUDA stream");
    report_deferred_faults();
    prepare(bindings);
    run_all(bindings);
    deliver(bindings);
  }

  void wait() override { report_faults(plan_, faults_); }

  void report_deferred_faults() override {
    if (has_deferred_fault(plan_, faults_)) report_earlier_faults(plan_, faults_);
  }

  std::vector<double> time(Bindings& bindings, int warmup, int iterations) override {
    prepare(bindings);
    for (int i = 0; i < warmup; ++i) run_all(bindings);
    std::vector<double> times(iterations);
    for (double& time : times) time = milliseconds_for([&] { run_all(bindings); });
    deliver(bindings);
    wait();
    return times;
  }

  std::vector<double> profile(Bindings& bindings, int iterations) override {
    prepare(bindings);
    run_all(bindings);
    std::vector<double> means(calls_.size());
    for (int i = 0; i < iterations; ++i) run_all(bindings, means);
    for (double& mean : means) mean /= iterations;
    deliver(bindings);
    wait();
    return means;
  }

 private:
  struct Call {
    Entry entry = nullptr;
    std::vector<int64_t> slots;
    int64_t tasks = 0;
  };

  // If there are `milliseconds`, one for each launch, it adds each launch's time.
  void run_all(Bindings& bindings, std::span<double> milliseconds = {}) {
    milliseconds_ = milliseconds;
    if (!plan_.steps.empty()) return run_steps(bindings);
    for (size_t index = 0; index < calls_.size(); ++index) run_call(index);
  }

  void run_call(size_t index) {
    const Call& call = calls_[index];
    const auto run = [&] { program_.pool().run(call.entry, call.slots.data(), call.tasks); };
    if (milliseconds_.empty()) return run();
    if (call.tasks > 0) milliseconds_[index] += milliseconds_for(run);
  }

  void launch(const step::Segment& segment, const SymbolValues& sizes) override {
    for (int index = segment.first; index < segment.first + segment.count; ++index) {
      evaluate_call(index, sizes);
      run_call(index);
    }
  }

  void copy(int from, int to, int64_t offset, int64_t bytes) override {
    std::memmove(arena_.mutable_data() + plan_.buffers[to].offset + offset, address_of(plan_.buffers[from]), bytes);
  }

  int64_t read(int buffer, size_t bytes) override {
    wait();
    int64_t value = 0;
    std::memcpy(&value, address_of(plan_.buffers[buffer]), bytes);
    return value;
  }

  const void* address_of(const Buffer& buffer) const {
    switch (buffer.space) {
      case Space::weights: return program_.weights() + buffer.offset;
      case Space::arena: return arena_.data() + buffer.offset;
      case Space::fault: return faults_.data() + buffer.offset / sizeof(uint32_t);
      case Space::size:
      case Space::input:
      case Space::output: break;
    }
    return ports_[binding_index(plan_, buffer)];
  }

  std::byte* place(const Binding& binding, Bytes& staging) {
    auto* data = static_cast<std::byte*>(binding.data);
    if (is_aligned(data, kPortAlignment)) return data;
    if (staging.size() < binding.reach()) staging = Bytes::allocate(binding.reach());
    if (!binding.is_output) std::copy_n(data, binding.size, staging.mutable_data());
    return staging.mutable_data();
  }

  void prepare(const Bindings& bindings) {
    for (size_t index = 0; index < ports_.size(); ++index)
      ports_[index] = place(bindings.all()[index], staging_[index]);
    if (!plan_.steps.empty()) return;
    for (size_t index = 0; index < calls_.size(); ++index) evaluate_call(index, bindings.dimensions());
  }

  void evaluate_call(size_t index, const SymbolValues& sizes) {
    const Launch& launch = plan_.launches[index];
    calls_[index].tasks = evaluate(launch.grid[0], sizes);
    std::ranges::transform(launch.arguments, calls_[index].slots.begin(), [&](const Argument& argument) {
      const auto* pointer = std::get_if<PointerArgument>(&argument);
      return pointer != nullptr ? reinterpret_cast<int64_t>(address_of(plan_.buffers[pointer->buffer]))
                                : evaluate(std::get<SizeArgument>(argument).value, sizes);
    });
  }

  // Copies staged outputs to the caller's memory.
  void deliver(const Bindings& bindings) {
    for (size_t index = plan_.inputs.size(); index < ports_.size(); ++index) {
      const Binding& output = bindings.all()[index];
      if (ports_[index] != output.data) std::copy_n(ports_[index], output.size, static_cast<std::byte*>(output.data));
    }
  }

  const CpuProgram& program_;
  const Plan& plan_;
  Bytes arena_;
  std::vector<uint32_t> faults_;
  std::vector<Bytes> staging_;     // For each binding; empty until it has been misaligned.
  std::vector<std::byte*> ports_;  // For each binding, what the kernels see.
  std::vector<Call> calls_;
  std::span<double> milliseconds_;  // Of the run at hand.
};

std::unique_ptr<Executor> CpuProgram::make_executor() const { return std::make_unique<CpuExecutor>(*this); }

}  // namespace

std::unique_ptr<Program> load_program(Plan plan) {
  if (const std::optional<std::string> obstacle = find_cpu_obstacle(plan.requirements)) fail("{}", *obstacle);
  return std::make_unique<CpuProgram>(std::move(plan));
}

}  // namespace ingot::cpu
