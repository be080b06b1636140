// A program's state, as Python's threads share it.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>

#include "runtime/state.h"

namespace ingot::python {

class SharedState {
 public:
  // The use of the state by one thread, for as long as this lives. It is made with the GIL held, and releases that
  // while another thread has its turn.
  class Turn {
   public:
    explicit Turn(SharedState& shared);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

    ProgramState& operator*() const { return shared_.state_; }
    ProgramState* operator->() const { return &shared_.state_; }

   private:
    SharedState& shared_;
  };

  // It has the values that the model was constructed with.
  explicit SharedState(std::shared_ptr<const Program> program) : program_(std::move(program)), state_(*program_) {}

  const std::shared_ptr<const Program>& program() const { return program_; }

 private:
  std::shared_ptr<const Program> program_;
  ProgramState state_;
  std::mutex mutex_;
  std::atomic<std::thread::id> user_;
};

}  // namespace ingot::python
