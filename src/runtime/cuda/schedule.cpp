#include "runtime/cuda/schedule.h"

#include <algorithm>

namespace ingot::cuda {
namespace {

constexpr size_t kRecentShapes = 16;

bool uses_port(const Plan& plan, const Launch& launch) {
  return std::ranges::any_of(launch.arguments, [&](const Argument& argument) {
    const auto* pointer = std::get_if<PointerArgument>(&argument);
    if (pointer == nullptr) return false;
    const Space space = plan.buffers[pointer->buffer].space;
    return space == Space::input || space == Space::output;
  });
}

}  // namespace

Schedule::Schedule(const Plan& plan, std::span<const Launch> launches, std::span<const Module> modules,
                   std::span<const CUdeviceptr> buffers, const SymbolValues& dimensions)
    : dimensions_(dimensions) {
  for (const Launch& launch : launches) {
    KernelCall call(launch, modules[launch.kernel].function(), buffers, dimensions);
    if (call.is_empty()) continue;
    if (uses_port(plan, launch)) port_users_.push_back(calls_.size());
    calls_.push_back(std::move(call));
  }
  stale_.reserve(calls_.size());
}

void Schedule::repoint(std::span<const CUdeviceptr> buffers) {
  for (const size_t position : port_users_) {
    if (calls_[position].repoint(buffers) && graph_) mark_stale(position);
  }
}

void Schedule::mark_stale(size_t position) {
  if (std::ranges::find(stale_, position) == stale_.end()) stale_.push_back(position);
}

void Schedule::inherit_graph(Schedule&& other) {
  const auto same_launch = [](const KernelCall& a, const KernelCall& b) { return &a.launch() == &b.launch(); };
  if (!other.graph_ || !std::ranges::equal(calls_, other.calls_, same_launch)) return;
  graph_ = std::move(other.graph_);
  stale_.assign(other.stale_.begin(), other.stale_.end());
  for (size_t position = 0; position < calls_.size(); ++position) {
    if (!calls_[position].same_as(other.calls_[position])) mark_stale(position);
  }
}

const Graph* Schedule::graph() {
  if (calls_.empty()) return nullptr;
  if (!graph_) {
    std::vector<const KernelCall*> chain;
    chain.reserve(calls_.size());
    for (const KernelCall& call : calls_) chain.push_back(&call);
    graph_.emplace(chain);
  }
  for (; !stale_.empty(); stale_.pop_back()) graph_->update(stale_.back(), calls_[stale_.back()]);
  return &*graph_;
}

void Schedule::enqueue_directly(CUstream stream) const {
  for (const KernelCall& call : calls_) call.enqueue(stream, /*follows_kernel=*/&call != calls_.data());
}

Schedule& RecentSchedules::find(std::span<const CUdeviceptr> buffers, const SymbolValues& dimensions) {
  const auto known = std::ranges::find(schedules_, dimensions, &Schedule::dimensions);
  if (known != schedules_.end()) {
    schedules_.splice(schedules_.begin(), schedules_, known);
    known->repoint(buffers);
  } else {
    schedules_.emplace_front(plan_, launches_, modules_, buffers, dimensions);
    if (schedules_.size() > kRecentShapes) {
      schedules_.front().inherit_graph(std::move(schedules_.back()));
      schedules_.pop_back();  // The driver frees a graph that is in flight only once it has finished.
    }
  }
  return schedules_.front();
}

}  // namespace ingot::cuda
