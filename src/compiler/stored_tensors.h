// What a plan keeps in memory, in the model's terms. The plan itself has only buffers.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/plan.h"

namespace ingot {

namespace codegen {
struct CompiledFunction;
}

// A floating-point tensor of the model, or a weight.
struct StoredTensor {
  int function = 0;
  int buffer = 0;
  // The one that writes it; for a weight, the first that reads it. Launches are numbered through all the functions.
  int launch = 0;
  bool weight = false;
  DType dtype = DType::f32;  // In the model.
  DType stored = DType::f32;
  Expr count;
  // Its elements fill the start of its buffer, unless it lies inside another tensor. Then these say where they are.
  struct Spread {
    Shape shape;
    std::vector<Expr> strides;  // In elements, as is the offset.
    Expr offset;
  };
  std::optional<Spread> spread;
  bool masked = false;  // It may hold the huge numbers of a mask.

  // These two lists hold origins. `sources` are the nodes that computed the values, before any copy. `users` are the
  // nodes of the kernel that writes the tensor, and the GEMMs and lookups that read it.
  std::vector<int> sources;
  std::vector<int> users;
};

// In the order of the launches.
std::vector<StoredTensor> find_stored_tensors(const Plan& plan, std::span<const codegen::CompiledFunction> functions);

}  // namespace ingot
