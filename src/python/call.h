#pragma once

#include <vector>

#include "python/array.h"
#include "python/program.h"

namespace ingot::python {

// One use of a program from Python: the caller's tensors, checked and bound to a context of their own.
class Call {
 public:
  // Each is a mapping from the ports' names. If `outputs` is None they are allocated, on the GPU if an input is there.
  // A null state is the program's own.
  Call(LoadedProgram& program, size_t function, const std::shared_ptr<SharedState>& state, nb::handle inputs,
       nb::handle outputs);

  // Waits for the run, unless all the tensors follow one library's current stream and every error that it can raise
  // is deferred.
  void run(bool always_wait);
  // These two are as the context's.
  std::vector<double> time(int warmup, int iterations);
  std::vector<double> profile(int iterations);

  // After a run: new ingot.Tensors by name.
  nb::dict take_outputs();

 private:
  void choose_stream();
  void bind_outputs(bool are_given);
  // Waits for the work on the tensors that the run's stream would not follow.
  void await_producers(bool has_own_stream) const;
  Context& context() const { return lease_->context; }

  LoadedProgram& program_;
  const LoadedFunction& function_;
  std::vector<Array> inputs_;
  std::vector<Array> outputs_;
  Place place_;                          // Of new outputs. If it has a library, the run is on that one's stream.
  CUstream stream_ = nullptr;            // That stream.
  std::vector<CUstream> other_streams_;  // Of the tensors that don't follow it.
  bool follows_stream_ = false;          // Whether they all do.
  std::optional<uint64_t> capture_;
  std::optional<SharedState::Turn> turn_;  // Nothing if the program has no state.
  ContextPool::Lease lease_;
};

// The shapes that a call with these inputs would allocate.
std::vector<Dims> output_shapes(const LoadedProgram& program, nb::handle inputs, size_t function);

}  // namespace ingot::python
