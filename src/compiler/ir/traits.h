// The properties of each operation that passes ask about. A pass tests for a particular operation only where it reads
// that operation's attributes or matches a pattern.
#pragma once

#include <string_view>

#include "compiler/ir/graph.h"

namespace ingot::ir {

// What kind of work an operation does.
enum class Category : uint8_t {
  source,       // It gives a tensor without computing it from another tensor.
  elementwise,  // Each element is a function of the operands' elements at the same coordinates.
  movement,     // Its elements are those of its operands in other places, or combinations of those that collide.
  reduction,    // Each element combines many elements along some axes.
  sorting,      // It gives positions, in the order of its keys.
  lookup,       // It builds, searches or compacts a set of integer keys.
  contraction,  // It sums products, which is work for tensor cores.
  call,         // It has no tensor of its own. Its results are Result nodes or dimensions.
};

enum class Effect : uint8_t {
  // Equal operands give equal results, so the node may be merged with its twin, or dropped if nothing uses it.
  // A run-time error, such as an index out of range, counts only where the value is used.
  none,
  // It runs at its place in the graph's order, whether or not anything uses it.
  ordered,
};

// Whether the compiler can compute the value itself.
enum class Folding : uint8_t {
  foldable,     // The interpreter can, if the operands are constants.
  kernel_only,  // It follows from the operands, but only the kernels know how it is laid out.
  opaque,       // Only a run can tell what it is, whatever the operands are.
};

// Where the value is computed.
enum class Execution : uint8_t {
  given,       // The caller or another node's kernel has put it in memory.
  inlined,     // Any kernel that reads it can compute it on the way.
  reduced,     // In a reducing kernel, which reductions over the same rows share.
  anchored,    // In a kernel of its own, with elementwise work fused into the epilogue.
  standalone,  // In a kernel that decides where each element goes, so that nothing can be fused after it.
  lowered,     // Nowhere, because a pass replaces it with other operations unless it is constant.
  host,        // On the host, between kernels.
};

struct Traits {
  // There are no defaults, so a new operation is never pure, foldable or inlined by accident.
  constexpr Traits(Category category, Effect effect, Folding folding, Execution execution)
      : category(category), effect(effect), folding(folding), execution(execution) {}

  Category category;
  Effect effect;
  Folding folding;
  Execution execution;
};

Traits traits(const Op& op);

inline Category category_of(const Node& node) { return traits(node.op).category; }
inline Execution execution_of(const Node& node) { return traits(node.op).execution; }
inline bool has_value(const Node& node) { return category_of(node) != Category::call; }
inline bool is_contraction(const Node& node) { return category_of(node) == Category::contraction; }
inline bool is_pure(const Node& node) { return traits(node.op).effect == Effect::none; }
inline bool is_foldable(const Node& node) { return traits(node.op).folding == Folding::foldable; }
inline bool is_opaque(const Node& node) { return traits(node.op).folding == Folding::opaque; }
inline bool needs_host(const Node& node) { return execution_of(node) == Execution::host; }

// The same for the elementwise operations.
struct MapTraits {
  // The dtypes that it is defined for. Numbers are all but booleans, and bits are integers and booleans.
  enum class Domain : uint8_t { any, numbers, floats, float32, integers, bits };
  enum class Kind : uint8_t { conversion, arithmetic, transcendental, comparison };

  constexpr MapTraits(std::string_view name, int arity, Domain domain, Kind kind)
      : name(name), arity(arity), domain(domain), kind(kind) {}

  std::string_view name;
  int arity;
  Domain domain;
  Kind kind;
};

MapTraits traits(MapOp op);

}  // namespace ingot::ir
