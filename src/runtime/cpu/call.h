#pragma once

#include <span>
#include <vector>

#include "runtime/cpu/module.h"
#include "runtime/cpu/thread_pool.h"

namespace ingot::cpu {

// A launch with its arguments and its number of tasks worked out. The launch must outlive it.
class Call {
 public:
  Call(const Launch& launch, Entry entry) : launch_(&launch), entry_(entry), slots_(launch.arguments.size()) {}

  // `buffers` has the address of each buffer. It allocates nothing.
  void evaluate(std::span<const uintptr_t> buffers, const SymbolValues& sizes);

  bool is_empty() const { return tasks_ <= 0; }
  void run(ThreadPool& pool) const { pool.run(entry_, slots_.data(), tasks_); }

 private:
  const Launch* launch_;
  Entry entry_;
  std::vector<int64_t> slots_;
  int64_t tasks_ = 0;
};

}  // namespace ingot::cpu
