#include "python/context_pool.h"

#include <set>

#include "base/error.h"
#include "python/module.h"
#include "runtime/cuda/resources.h"

namespace ingot::python {

namespace {

// It is never freed, since a model may be freed after static objects have been.
std::set<ContextPool*>& all_pools() {
  static auto& pools = *new std::set<ContextPool*>;
  return pools;
}

}  // namespace

ContextPool::ContextPool(std::shared_ptr<const Program> program) : program_(std::move(program)) {
  all_pools().insert(this);
}

ContextPool::~ContextPool() {
  all_pools().erase(this);
  for (Context& context : contexts_) {
    if (!context.is_unchecked) continue;
    try {
      const cuda::RelaxedCaptureScope relaxed;
      context.executor->wait();
    } catch (const Error& error) {
      const nb::error_scope keep_the_present_exception;
      PyErr_Format(PyExc_RuntimeError, "a model was freed before it could report that a run failed: %s", error.what());
      PyErr_WriteUnraisable(nullptr);
    }
  }
}

ContextPool::Lease ContextPool::lend(CUstream stream, std::optional<uint64_t> capture) {
  Context* chosen = nullptr;
  for (Context& context : contexts_) {
    if (context.is_lent || context.capture != capture) continue;
    // A context's runs never overlap, so one from another stream would make this stream wait for that one. In a
    // capture nothing would order them.
    if (context.stream == stream || (chosen == nullptr && !capture)) chosen = &context;
  }
  if (chosen == nullptr) {
    std::unique_ptr<Executor> executor;
    {
      const WithoutGil unlocked;
      executor = program_->make_executor();
    }
    chosen = &contexts_.emplace_back(
        Context{.bindings = Bindings(program_->plan()), .executor = std::move(executor), .capture = capture});
  }
  chosen->stream = stream;
  chosen->is_lent = true;
  return Lease(chosen);
}

void ContextPool::report_earlier_faults() {
  for (Context& context : contexts_) {
    if (context.is_lent || !context.is_unchecked) continue;
    if (!context.capture) {
      context.executor->report_deferred_faults();
      continue;
    }
    try {
      context.executor->wait();
    } catch (const Error& error) {
      fail("an earlier replay of a CUDA graph failed: {}", error.what());
    }
  }
}

void ContextPool::wait() {
  for (Context& context : contexts_) {
    if (context.is_lent || !context.is_unchecked || context.capture) continue;
    context.is_lent = true;
    context.is_unchecked = false;
    const Lease lease(&context);
    const WithoutGil unlocked;
    context.executor->wait();
  }
  report_earlier_faults();
}

void wait_for_all_runs() {
  // Other threads may free their models while this one waits.
  std::vector<std::shared_ptr<ContextPool>> pools;
  for (ContextPool* pool : all_pools()) pools.push_back(pool->shared_from_this());
  for (const std::shared_ptr<ContextPool>& pool : pools) pool->wait();
}

}  // namespace ingot::python
