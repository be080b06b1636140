// What lies behind the public classes, for the files that implement them.
#pragma once

#include <memory>
#include <vector>

#include "base/error.h"
#include "ingot/runtime.h"
#include "runtime/state.h"

namespace ingot {

struct __attribute__((visibility("hidden"))) Engine::Impl {
  std::unique_ptr<const Program> program;
  int device = 0;
  std::vector<FunctionInfo> functions;
  std::vector<TensorInfo> state;
};

struct __attribute__((visibility("hidden"))) State::Impl {
  Engine engine;
  ProgramState tensors;
};

struct __attribute__((visibility("hidden"))) Internals {
  static const Program& program_of(const Engine& engine) { return *engine.impl_->program; }
  static int device_of(const Engine& engine) { return engine.impl_->device; }

  static ProgramState& tensors_of(const State& state) {
    if (state.impl_ == nullptr) fail("this state was moved from");
    return state.impl_->tensors;
  }

  // A second handle on the same tensors.
  static State share(State& state) { return State(state.impl_); }
};

}  // namespace ingot
