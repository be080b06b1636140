#include <algorithm>
#include <chrono>
#include <cstring>

#include "base/parallel.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/roofline.h"

namespace ingot::cpu {
namespace {

// There are enough independent accumulators to hide the latency, and few enough for 16 registers.
constexpr int64_t kChains = 12;
constexpr int64_t kSteps = 2048;
// This many tasks run on each core. A short trial is less likely to be disturbed by another process.
constexpr int64_t kSumTasks = 32;
constexpr int64_t kCopyTaskBytes = 32 << 10;
constexpr int64_t kLeastCopyTasks = 8;
constexpr int64_t kMostCopyTasks = 2048;
constexpr int kLeastTrials = 3;
constexpr std::chrono::milliseconds kTrialsTime(25);

using Floats4 = float __attribute__((vector_size(16)));

// It is inlined into a function that may use the vector's instructions.
template <class Vector>
__attribute__((always_inline)) inline void multiply_and_add(int64_t tasks) {
  volatile float unknown = 0.5F;  // So that nothing is folded, or left out.
  const Vector factor = Vector{} + unknown;
  Vector sums[kChains];  // std::array would drop a vector's alignment.
  for (Vector& sum : sums) sum = Vector{} + unknown;
  for (int64_t step = 0; step < tasks * kSteps; ++step) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  for (const Vector& sum : sums) {
    for (size_t lane = 0; lane < sizeof(Vector) / sizeof(float); ++lane) unknown = sum[lane];
  }
}

struct Sums {
  Entry entry;
  int64_t lanes;
};

void sum_4(const int64_t* /*arguments*/, int64_t first, int64_t end) { multiply_and_add<Floats4>(end - first); }

#if defined(__x86_64__)
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

__attribute__((target("avx2,fma"))) void sum_8(const int64_t* /*arguments*/, int64_t first, int64_t end) {
  multiply_and_add<Floats8>(end - first);
}

__attribute__((target("avx512f"))) void sum_16(const int64_t* /*arguments*/, int64_t first, int64_t end) {
  multiply_and_add<Floats16>(end - first);
}
#endif

Sums sums_for([[maybe_unused]] std::string_view level) {
#if defined(__x86_64__)
  if (level == "x86-64-v4") return {sum_16, 16};
  if (level == "x86-64-v3") return {sum_8, 8};
#endif
  return {sum_4, 4};
}

// Each task copies one piece of the memory to the next.
void copy(const int64_t* arguments, int64_t first, int64_t end) {
  auto* memory = reinterpret_cast<std::byte*>(arguments[0]);
  for (int64_t task = first; task < end; ++task) {
    std::memcpy(memory + (2 * task + 1) * kCopyTaskBytes, memory + 2 * task * kCopyTaskBytes, kCopyTaskBytes);
  }
}

// It takes the best of several trials, since other processes can only slow one down.
double tasks_per_second(ThreadPool& pool, Entry entry, int64_t argument, int64_t tasks) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point until = Clock::now() + kTrialsTime;
  Clock::duration best = Clock::duration::max();
  for (int trial = 0; trial < kLeastTrials || Clock::now() < until; ++trial) {
    const Clock::time_point start = Clock::now();
    pool.run(entry, &argument, tasks);
    best = std::min(best, Clock::now() - start);
  }
  return static_cast<double>(tasks) / std::chrono::duration<double>(best).count();
}

}  // namespace

Peaks measure_peaks(const Plan& plan) {
  const std::shared_ptr<ThreadPool> pool = ThreadPool::shared();
  const Sums sums = sums_for(plan.requirements.cpu_level);
  const double flops = tasks_per_second(*pool, sums.entry, 0, kSumTasks * processor_count()) *
                       static_cast<double>(2 * sums.lanes * kChains * kSteps);

  const int64_t used = plan.main().arena_size + std::ssize(plan.weight_data);
  const int64_t tasks = std::clamp(used / (2 * kCopyTaskBytes), kLeastCopyTasks, kMostCopyTasks);
  // The memory is written first, because untouched pages would all map to one page of zeros.
  std::vector<std::byte> memory(2 * tasks * kCopyTaskBytes, std::byte{1});
  const double bytes =
      tasks_per_second(*pool, copy, reinterpret_cast<int64_t>(memory.data()), tasks) * 2 * kCopyTaskBytes;
  return {bytes, {flops}};
}

}  // namespace ingot::cpu
