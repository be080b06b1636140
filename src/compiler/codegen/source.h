// The skeleton of a kernel's source: its parameters, its config struct and its entry point.
#pragma once

#include <string>
#include <string_view>

#include "base/format.h"
#include "compiler/codegen/candidate.h"

namespace ingot::codegen {

// The name of a type in device code.
std::string_view type_name(DType dtype);
// The name of the type in which a node's elements are stored.
std::string_view stored_type_name(const ir::Node& node);

// Lines of generated code. It indents them by the braces that they start and end with.
class CodeBuffer {
 public:
  void line(std::string_view text);
  template <class First, class... Rest>
  void line(fmt::format_string<First, Rest...> pattern, First&& first, Rest&&... rest) {
    line(strformat(pattern, std::forward<First>(first), std::forward<Rest>(rest)...));
  }
  void append(const CodeBuffer& other);
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  int depth_ = 0;
};

// Collects what generated code refers to, as it is written. Copy one to make variants of a kernel.
class Source {
 public:
  explicit Source(const Job& job) : job_(&job) {}

  // Returns the expression, a member of `args`, by which generated code names this memory.
  std::string pointer(Operand operand);
  // The same for an operand that assign_buffers has made dense.
  std::string dense_pointer(ir::Value value);
  // Adds a parameter, and returns its name in the entry point.
  std::string tensor_map(ir::Value value, TensorMapArgument recipe);

  // Spells an expression in the kernel's Index type. Symbols that are not the graph's dimensions keep their names.
  std::string index(const Expr& expr);

  // Members of the config struct.
  CodeBuffer config;
  void constant(std::string_view name, int64_t value) { config.line("static constexpr int {} = {};", name, value); }
  void flag(std::string_view name, bool value) { config.line("static constexpr bool {} = {};", name, value); }
  // Adds a function of `args` that returns a size.
  void size(std::string_view name, const Expr& value);

  // A short Gemm starts by prefetching the next one's weights, unless it is bound by memory itself, and its own would
  // be delayed.
  bool prefetches_next_weights = true;

  // `call` runs the template, and may use `args`. On a GPU it may also use `block`, the block's number in the launch's
  // grid, and it must if that grid depends on a size on the device. `blocks_per_sm` goes into __launch_bounds__, and so
  // limits the registers.
  Candidate finish(std::string_view header, std::string_view call, Launch launch, int blocks_per_sm = 1);

 private:
  int slot(Operand operand);
  std::string pointer_type(const Operand& operand) const;
  void write_prefetches();
  CodeBuffer write_body(std::string_view call, Launch& launch);
  std::string entry_point(std::string_view entry, const CodeBuffer& body, const Launch& launch,
                          int blocks_per_sm) const;

  const Job* job_;
  std::vector<Operand> operands_;
  std::vector<int> pointers_;  // These are positions in operands_.
  std::vector<Expr> sizes_;
  std::vector<int> counts_;  // The dimensions on the device that the code uses.
  std::vector<TensorMapArgument> maps_;
  CodeBuffer prologue_;  // The entry point's first statements.
  bool wide_ = false;    // Whether an index may not fit in 32 bits.
};

}  // namespace ingot::codegen
