// The frame of a kernel's source: its parameters, its config struct and its entry point.
#pragma once

#include <string>
#include <string_view>

#include "base/format.h"
#include "compiler/codegen/candidate.h"

namespace ingot::codegen {

// The name of a type in device code.
std::string_view type_name(DType dtype);
// Of the elements of a node that has storage.
std::string_view stored_type_name(const ir::Node& node);

// Lines of code, indented by the braces that end and start them.
class Code {
 public:
  void line(std::string_view text);
  template <class First, class... Rest>
  void line(fmt::format_string<First, Rest...> pattern, First&& first, Rest&&... rest) {
    line(strformat(pattern, std::forward<First>(first), std::forward<Rest>(rest)...));
  }
  void append(const Code& other);
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  int depth_ = 0;
};

// Collects what generated code refers to, as it is written. Copy one to make variants of a kernel.
class Source {
 public:
  explicit Source(const Job& job) : job_(&job) {}

  // How the code names this memory, as a member of `args`.
  std::string pointer(Operand operand);
  // The same for an operand that assign_buffers has made dense.
  std::string dense_pointer(ir::Value value);
  // Adds a parameter, and returns its name in the entry point.
  std::string tensor_map(ir::Value value, TensorMapArgument recipe);

  // An expression in the kernel's Index type. Symbols that are not the graph's dimensions keep their names.
  std::string index(const Expr& expr);

  // Members of the config struct.
  Code config;
  void constant(std::string_view name, int64_t value) { config.line("static constexpr int {} = {};", name, value); }
  void flag(std::string_view name, bool value) { config.line("static constexpr bool {} = {};", name, value); }
  // A function of `args` alone.
  void size(std::string_view name, const Expr& value);

  // `call` runs the template, and may use `args`. On a GPU it may use `block`, the number of a block of the launch's
  // grid, and must if that grid depends on a size on the device.
  // `blocks_per_sm` is how many must fit in the registers at once.
  Candidate finish(std::string_view header, std::string_view call, Launch launch, int blocks_per_sm = 1);

 private:
  int slot(Operand operand);
  std::string pointer_type(const Operand& operand) const;
  void write_prefetches();
  Code write_body(std::string_view call, Launch& launch);
  std::string entry_point(std::string_view entry, const Code& body, const Launch& launch, int blocks_per_sm) const;

  const Job* job_;
  std::vector<Operand> operands_;
  std::vector<int> pointers_;  // Into operands_.
  std::vector<Expr> sizes_;
  std::vector<int> counts_;  // The dimensions on the device that the code uses.
  std::vector<TensorMapArgument> maps_;
  Code prologue_;      // Of the entry point.
  bool wide_ = false;  // Whether an index may not fit in 32 bits.
};

}  // namespace ingot::codegen
