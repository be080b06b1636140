// The caller's tensors for a run, checked against a function.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "base/tensor.h"
#include "runtime/plan.h"

namespace ingot {

class ProgramState;

struct Binding {
  const Port* port = nullptr;
  bool is_output = false;
  bool is_bound = false;
  bool on_device = false;
  void* data = nullptr;  // Never written through for an input.
  size_t capacity = 0;   // In bytes.
  Dims dims;
  size_t size = 0;  // In bytes, for `dims`.
  // If the run computes an output's shape, this is the largest that it can have. `dims` and `size` describe this shape
  // until a run has ended.
  Dims largest_dims;

  // The bytes that a run may touch.
  size_t reach() const;
  // "input 'x'"
  std::string describe() const;
};

// Rebinding allocates nothing once each tensor has been bound.
class Bindings {
 public:
  // The plan must outlive this.
  explicit Bindings(const Plan& plan, size_t function = 0);

  void bind_input(std::string_view name, const void* data, DType dtype, std::span<const int64_t> dims, bool on_device);
  // Binds every input to the array of its name, and throws if one has none.
  void bind_inputs(const NamedTensors& arrays);
  void bind_output(std::string_view name, void* data, size_t capacity, bool on_device);
  // The state that runs read and update. It must outlive them.
  void bind_state(ProgramState& state);

  // Throws unless the inputs are all bound and agree with each other.
  const Dims& output_dims(std::string_view name);

  // Likewise, and gives the dimensions their values.
  void resolve_shapes();

  // Throws unless all is ready for a run. The accessors below are valid from then until the next binding.
  void check_complete();

  // Takes the shapes that a run computed. They last until an input is bound again.
  void record_output_shapes(const SymbolValues& sizes);

  // Dimensions that a run computes have their tuned sizes here.
  const SymbolValues& dimensions() const { return dimensions_; }
  // The inputs, then the outputs.
  std::span<const Binding> all() const { return bindings_; }
  // Null if none is bound.
  ProgramState* state() const { return state_; }

 private:
  Binding& find(std::string_view name, bool is_output);
  void check_input_dims(const Binding& input, std::span<const int64_t> dims) const;
  void place(Binding& binding, const void* data, size_t capacity, bool on_device);
  void reserve_largest_shape(Binding& output) const;
  void check_memory() const;

  const Plan& plan_;
  const Function& function_;
  ProgramState* state_ = nullptr;
  std::vector<Binding> bindings_;
  SymbolValues dimensions_;
  bool shapes_resolved_ = false;
  bool memory_checked_ = false;
};

// The position in the plan of the function of that name. Throws if there is none.
size_t function_index(const Plan& plan, std::string_view name);

// The position in Bindings::all() of a buffer in the input or the output space.
size_t binding_index(const Function& function, const Buffer& buffer);

// Bounds on a shape that hold whatever the dimensions are.
Dims lowest_dims(const Shape& shape);
Dims highest_dims(const Shape& shape);

}  // namespace ingot
