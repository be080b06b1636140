// The working memory for a program's runs, lent to one call at a time.
#pragma once

#include <list>
#include <memory>

#include "runtime/cuda/driver.h"
#include "runtime/executor.h"

namespace ingot::python {

// The GIL guards it.
class ContextPool : public std::enable_shared_from_this<ContextPool> {
 public:
  struct Context {
    Bindings bindings;
    std::unique_ptr<Executor> executor;
    CUstream stream = nullptr;        // Of its last run.
    std::optional<uint64_t> capture;  // The stream capture whose graph has its memory, and so its use for good.
    bool is_lent = false;
    bool is_unchecked = false;  // Its last run was not waited for, and may yet raise a fault.
  };

  struct GiveBack {
    void operator()(Context* context) const { context->is_lent = false; }
  };
  using Lease = std::unique_ptr<Context, GiveBack>;

  explicit ContextPool(std::shared_ptr<const Program> program);
  ContextPool(const ContextPool&) = delete;
  ContextPool& operator=(const ContextPool&) = delete;
  // A fault that nobody has heard of goes to Python's sys.unraisablehook.
  ~ContextPool();

  // Makes a context only if none is free, so there are as many as there have been calls at once, and captures.
  Lease lend(CUstream stream, std::optional<uint64_t> capture);

  // Throws if a run that nobody waited for, or a replay of a captured one, has raised a fault since the last time.
  void report_earlier_faults();
  // The same, once those runs have ended. Only their owner can wait for a graph's replays.
  void wait();

 private:
  std::shared_ptr<const Program> program_;
  std::list<Context> contexts_;
};

// ContextPool::wait, for every program that is loaded.
void wait_for_all_runs();

}  // namespace ingot::python
