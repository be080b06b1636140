// What an External node runs: launches of kernels that Ingot did not write, over dense tensors.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/builder.h"

namespace ingot::ir {

struct ExternalCode {
  enum class Language : uint8_t { cuda, ptx, cpp, binary };

  Language language = Language::cuda;
  Bytes content;
  Requirements needs;  // Only a binary has these.
};

// A pointer to a uint32, which fails the run if the kernel makes it anything but 0.
struct FaultArgument {
  // It reports a value that overflows its 16-bit tensor, and not any other run-time error.
  bool overflow = false;
};

// A number takes the type of the kernel's parameter.
using ExternalArgument =
    std::variant<PointerArgument, SizeArgument, TensorMapArgument, FaultArgument, double, std::nullptr_t>;

struct ExternalLaunch {
  std::string entry;
  ExternalCode code;
  std::vector<ExternalArgument> arguments;  // Buffers are numbered as ExternalKernel::tensors.
  std::array<Expr, 3> grid{1, 1, 1};        // On the CPU, the first counts tasks.
  Block block;
  int cluster = 1;
  bool dependent = false;  // Whether it takes part in programmatic dependent launch (PDL).
};

// A tensor that an external kernel reads or writes. It is dense and row-major.
struct ExternalTensor {
  std::string name;
  Type type;
  DType stored = DType::f32;  // What the kernels see: the type's own dtype, or a narrower float for float32.
};

struct ExternalKernel {
  std::string name;                     // The name in messages, such as "acme::Gelu".
  std::string fingerprint;              // Equal only if equal operands give equal results.
  std::vector<ExternalTensor> tensors;  // The operands, the outputs, then scratch memory.
  size_t operands = 0;
  size_t outputs = 0;
  std::vector<ExternalLaunch> launches;

  // Scratch memory counts as results that nothing uses.
  std::span<const ExternalTensor> results() const { return std::span(tensors).subspan(operands); }
  // Whether a launch makes a tensor map of it.
  bool maps(size_t tensor) const;
};

// Adds an External node, and returns a Result for each of its outputs.
Values add_external(Builder& builder, ExternalKernel kernel, Values operands);

}  // namespace ingot::ir
