// What an engine does: the contract between the compiler and the executors, as it lies in memory.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/bytes.h"
#include "base/dtype.h"
#include "base/expr.h"
#include "base/origin.h"

namespace ingot {

enum class Backend : uint8_t { cpu, cuda };

// What a machine must have to run the plan.
struct Requirements {
  Backend backend = Backend::cpu;
  std::string processor;  // cpu: "x86_64" or "aarch64".
  std::string cpu_level;  // cpu: "x86-64-v2", "x86-64-v3", "x86-64-v4" or "armv8-a".
  int sm = 0;             // cuda: the compute capability, as 90.
  bool exact_sm = false;  // cuda: no other GPU will do (sm_90a). Otherwise later minor versions run it too.
  int driver = 0;         // cuda: the oldest driver, in cuDriverGetVersion's units.
};

// A size chosen at run time. Every Expr in the plan is over these. It is the whole of at least one input axis, or else
// a run computes it.
struct Dimension {
  std::string name;
  int64_t min = 0;
  int64_t opt = 0;  // The size that the kernels were chosen for.
  int64_t max = 0;
  std::string meaning;  // Only of one that a run computes: "NonZero '/mask': the number of true elements".
  // No step reads it: kernels find it in the arena, and leave the host a copy in Space::size for the outputs' shapes.
  bool on_device = false;

  bool is_computed() const { return !meaning.empty(); }
};

// Two sizes that the model needs equal, though only some values of the dimensions make them so, as when an image is
// halved and doubled again. No step computes them. A run with other values is refused before it starts.
struct Condition {
  Expr left;
  Expr right;
  std::string user;  // "Concat '/up/cat' (torch module up)"
};

// An input or an output: dense and row-major.
struct Port {
  std::string name;
  DType dtype = DType::f32;
  Shape shape;
  std::string fixed_value;  // Of an input that was compiled in, as "[2,3]". A kernel raises a fault for any other.
};

enum class Space : uint8_t {
  input,    // The caller's memory. Kernels assume kPortAlignment; the executor stages a tensor that lacks it.
  output,   // Likewise.
  weights,  // Read-only, shared by all contexts.
  arena,    // Activations, one arena for each context.
  fault,    // One uint32 for each of Plan::faults, zero until a kernel raises it.
  size,     // One int64 for each of Plan::dimensions, written for those that stay on the device.
};

constexpr int64_t kPortAlignment = 16;
constexpr int64_t kBufferAlignment = 256;  // Of buffers in the weights and the arena, and of those spaces.

struct Buffer {
  Space space = Space::arena;
  int64_t offset = 0;  // In bytes; for an input or an output, the index of the port.
  int64_t size = 0;    // In bytes, with every dimension at its maximum.
};

struct PointerArgument {
  int buffer = 0;
};

// Passed as an int64. A narrower parameter gets the low bytes, and a float is passed as its bits.
struct SizeArgument {
  Expr value;
};

// The recipe for a CUtensorMap over the weights or the arena, passed by value. Axes run from the innermost outwards.
// Elements out of bounds read as zero.
struct TensorMapArgument {
  struct Im2col {
    std::vector<int> lower_corner;  // One for each spatial axis.
    std::vector<int> upper_corner;
  };

  int buffer = 0;
  Expr offset;  // In bytes, from the buffer's start.
  DType dtype = DType::f16;
  bool round_to_tf32 = false;
  std::vector<Expr> dims;
  std::vector<Expr> strides;  // In bytes, for all axes but the first.
  std::vector<int> box;       // One for each axis; with im2col, {channels per pixel, pixels per column}.
  std::vector<int> element_strides;
  int swizzle_bytes = 0;  // 0, 32, 64 or 128.
  std::optional<Im2col> im2col;
};

using Argument = std::variant<PointerArgument, SizeArgument, TensorMapArgument>;

// A cubin or a shared object, with one entry point.
// On CUDA each argument is one kernel parameter. On the CPU the entry point is
//   extern "C" void entry(const int64_t* arguments, int64_t first_task, int64_t end_task);
// with one slot for each argument, and the executor deals the tasks [0, grid[0]) out to its threads.
struct Kernel {
  std::string entry;
  Bytes binary;
};

// A CUDA block that has several axes, or that changes with the dimensions.
struct Block {
  std::array<Expr, 3> threads{1, 1, 1};
  Expr shared_bytes;
};

// The least that a launch has to do, to set its time against.
struct Workload {
  // What does its arithmetic: the ordinary units, or tensor cores on operands of some width.
  enum class Unit : uint8_t { fp32, tf32, bits16, bits8 };

  Expr bytes;  // Read and written.
  Expr flops;
  Unit unit = Unit::fp32;
};

struct Launch {
  std::string label;  // For people: "conv 3x3 64->64 wgmma 128x64".
  int kernel = 0;
  std::vector<Argument> arguments;
  std::array<Expr, 3> grid{1, 1, 1};  // A launch with an empty grid is skipped.
  int threads = 1;                    // cuda: in a block.
  int cluster = 1;                    // cuda: blocks in a cluster, along x.
  int shared_bytes = 0;               // cuda: dynamic shared memory.
  bool dependent = false;    // cuda: runs griddepcontrol.wait, so it may start before the launch ahead of it has ended.
  std::vector<int> origins;  // Indices into Plan::origins.
  std::optional<Block> block;        // cuda: in place of `threads` and `shared_bytes`.
  std::optional<Workload> workload;  // Unknown for an external kernel.
};

// Its block, in whichever form it has one.
Block block_of(const Launch& launch);

struct Assignment {
  std::string size;  // A computed dimension. A value outside its range fails the run.
  Expr value;
};

struct Step;
using Steps = std::vector<Step>;

// What the host does between launches. Numbers that name memory are indices into Plan::buffers.
namespace step {

// Launches that follow each other with no help from the host.
struct Segment {
  int first = 0;
  int count = 0;
};

// Gives a computed dimension the int64 in a buffer.
struct Read {
  int buffer = 0;
  std::string size;
};

// All values are evaluated before any is assigned.
struct Assign {
  std::vector<Assignment> assignments;
};

struct Copy {
  int from = 0;
  int to = 0;
  Expr offset;  // In `to`.
  Expr bytes;
};

struct Branch {
  int condition = 0;  // It holds one boolean.
  Steps then;
  Steps otherwise;
};

struct Repeat {
  std::string counter;  // A computed dimension, which counts from 0.
  Expr limit;
  std::optional<int> condition;  // A boolean that is read before each iteration.
  Steps body;
};

}  // namespace step

struct Step {
  std::variant<step::Segment, step::Read, step::Assign, step::Copy, step::Branch, step::Repeat> action;
};

// An error that a kernel reports by raising a word of Space::fault.
struct Fault {
  std::string message;  // A final "{}" stands for the word less one.
  // A value has left the range of the type that it is stored in. Nearly every narrow engine can raise such a fault, so
  // a caller who need not otherwise wait for a run doesn't wait for this: the next call or wait reports it.
  bool deferred = false;
};

struct Plan {
  Requirements requirements;
  std::string precision;  // "fp32", "tf32", "fp16" or "bf16".
  std::string compiler;   // "Ingot 0.1.0, NVRTC 13.0"
  std::vector<Dimension> dimensions;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Buffer> buffers;
  std::vector<Kernel> kernels;
  std::vector<Launch> launches;  // In order.
  std::vector<Origin> origins;
  std::vector<Fault> faults;
  int64_t arena_size = 0;
  Bytes weights;
  Steps steps;  // Without any, the launches are one segment.
  std::vector<Condition> conditions;
};

// Whether the expression uses a dimension that a run computes.
bool is_computed(const Plan& plan, const Expr& expr);
// Whether it uses one that stays on the device.
bool is_on_device(std::span<const Dimension> dimensions, const Expr& expr);

std::string fault_message(const Fault& fault, uint32_t word);

// Throws unless every index is in range, every buffer lies inside its space and every expression is over the
// dimensions.
void verify(const Plan& plan);

// Why the recipe's lists don't fit together; empty if they do.
std::string_view find_flaw(const TensorMapArgument& map);

// "Concat '/cat' needs H = 2*(H/2)"
std::string to_string(const Condition& condition);
// "sm90a, CUDA 13.0 driver or later", "x86_64 CPU, x86-64-v3 or later"
std::string to_string(const Requirements& requirements);
// A few lines for users: the target, the sizes, the inputs and the outputs.
std::string summarize(const Plan& plan);
// The summary, then every buffer and launch.
std::string to_string(const Plan& plan);

}  // namespace ingot
