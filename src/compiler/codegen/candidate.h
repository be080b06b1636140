// What code generation takes and gives.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/codegen/fusion.h"
#include "compiler/passes/formats.h"

namespace ingot::codegen {

// A group, with all that is needed to generate its kernel.
struct Job {
  const ir::Graph& graph;
  const Fusion& fusion;
  const Group& group;
  const passes::Formats& formats;
  bool allow_wgmma = true;
  bool check_ranges = true;

  const Target& target() const { return formats.target; }
  bool on_gpu() const { return formats.target.backend == Backend::cuda; }
  const ir::Node& anchor() const { return graph[group.anchor()]; }
  // At the sizes that kernels are chosen for.
  int64_t tuned(const Expr& size) const;
  // Whether only the kernel can know this size.
  bool on_device(const Expr& size) const { return is_on_device(graph.dimensions, size); }
};

// Whether starting the kernel on a GPU takes about as long as running it.
bool is_short(const Job& job);

// Memory that a kernel addresses.
struct Operand {
  enum class Role : uint8_t { read, written, fault, overflow, size };
  // For a fault, the Gather, Check or External that raises it. For an overflow, the tensor that is stored in 16
  // bits, the rounding to an 8-bit integer or the External. For a size, the index of a dimension on the device.
  ir::Value value = 0;
  Role role = Role::read;

  bool is_fault_word() const { return role == Role::fault || role == Role::overflow; }
  bool operator==(const Operand&) const = default;
};

// One way to compute a group. The source names no node, so equal layers share a kernel.
struct Candidate {
  std::string source;
  std::string entry;  // The template's name and a hash, by which profilers tell kernels apart.
  Launch launch;      // Its buffer numbers index `operands`.
  std::vector<Operand> operands;
  double nanoseconds = 0;  // What a model of its time expects, where there is one.
  Bytes binary;            // Only of an external kernel, whose `source` just tells it from others.

  bool is_external() const { return binary.size() > 0; }
};

// The candidate's launch, with the buffer that `buffer_of` gives for each operand.
Launch with_buffers(const Candidate& candidate, const std::function<int(const Operand&)>& buffer_of);

// The candidates for each of the group's launches, of which a Table has two. The likeliest to be fastest comes first.
// There are at most `most`, and if there are several, the last is the plainest, to check the others against.
std::vector<std::vector<Candidate>> generate_launches(const Job& job, size_t most);

}  // namespace ingot::codegen
