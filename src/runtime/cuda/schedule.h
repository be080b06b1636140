#pragma once

#include <list>
#include <optional>
#include <span>
#include <vector>

#include "runtime/cuda/graph.h"
#include "runtime/cuda/module.h"

namespace ingot::cuda {

// A segment's launches for one set of dimensions, and their graph. The function and the modules must outlive it.
class Schedule {
 public:
  Schedule(const Function& function, step::Segment segment, std::span<const Module> modules,
           std::span<const uintptr_t> buffers, const SymbolValues& dimensions);

  const SymbolValues& dimensions() const { return dimensions_; }
  // The calls whose grids aren't empty, in order.
  std::span<const KernelCall> calls() const { return calls_; }

  // Follows inputs, outputs and state that have moved.
  void repoint(std::span<const uintptr_t> buffers);

  // Takes over another schedule's graph if it has the same launches, since patching one is far quicker than building
  // it.
  void inherit_graph(Schedule&& other);

  // Built on first use, and patched where a call has changed. Null if there are no calls.
  const Graph* graph();

  // Adds the calls to a stream that is being captured, where a graph can't be replayed.
  void join_capture(CUstream stream) const;

 private:
  void mark_stale(size_t position);
  std::vector<Graph::Node> graph_nodes() const;

  std::span<const Launch> launches_;  // Of the segment.
  int first_;                         // Its first launch's number in the function.
  SymbolValues dimensions_;
  std::vector<KernelCall> calls_;
  std::vector<size_t> port_users_;  // The calls that see the caller's memory.
  std::vector<size_t> stale_;       // The calls whose nodes in the graph are out of date.
  std::optional<Graph> graph_;
};

// A segment's schedules for the sets of dimensions that were used last.
class RecentSchedules {
 public:
  RecentSchedules(const Function& function, step::Segment segment, std::span<const Module> modules)
      : function_(function), segment_(segment), modules_(modules) {}

  // Returns the schedule for these dimensions, which it makes if there is none, pointed at the buffers.
  Schedule& find(std::span<const uintptr_t> buffers, const SymbolValues& dimensions);

 private:
  const Function& function_;
  step::Segment segment_;
  std::span<const Module> modules_;
  std::list<Schedule> schedules_;  // The most recently used first.
};

}  // namespace ingot::cuda
