#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "runtime/cpu/module.h"

namespace ingot::cpu {

// Runs launches that may last only microseconds, so its workers spin for a while before they sleep.
// A launch ends when its tasks have, not when every worker has seen it: a descheduled worker delays nobody.
// A forked child inherits no threads, so it starts its own at its first launch.
class ThreadPool {
 public:
  // `threads` counts the caller of `run`. With 0 it is $INGOT_NUM_THREADS, else one for each processor.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  // The process's pool, which lasts while it has a holder.
  static std::shared_ptr<ThreadPool> shared();

  // Runs the tasks [0, count). A caller that finds the pool taken runs them alone: the processors are busy anyway.
  void run(Entry entry, const int64_t* arguments, int64_t count);

 private:
  class Workers;

  Workers* start_workers() const;

  const int threads_;
  // The pool owns its workers, unless they were started before a fork. Those can be neither joined nor destroyed, so
  // they are leaked.
  std::atomic<Workers*> workers_;
};

}  // namespace ingot::cpu
