#pragma once

#include <map>
#include <optional>
#include <string>

#include "compiler/passes/formats.h"

namespace ingot::passes {

// Chooses the type that each state tensor is stored in, for all functions at once. A tensor is narrow only if each
// kernel that reads it would round it to that type anyway, as attention does with a KV cache. So narrowing changes no
// result.
class StateTypes {
 public:
  // Takes each of the model's pieces in turn, once it is lowered.
  void add(const ir::Graph& graph, const Formats& formats);
  // Leaves every tensor its own type.
  void keep_all() { keep_all_ = true; }

  // For Formats::narrow_state.
  std::map<std::string, DType> narrow() const;

 private:
  struct Demand {
    DType own = DType::f32;
    std::optional<DType> agreed;  // It is `own` if two kernels differ.
    bool is_read = false;

    void ask(DType dtype) { agreed = agreed.value_or(dtype) == dtype ? dtype : own; }
  };

  std::map<std::string, Demand> demands_;
  bool keep_all_ = false;
};

}  // namespace ingot::passes
