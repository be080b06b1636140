#include "compiler/interpreter/slabs.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/file.h"
#include "compiler/interpreter/evaluate.h"
#include "compiler/interpreter/interpreter.h"

namespace ingot {
namespace {

using ir::Value;

// A box of coordinates. `end` is one past the last.
struct Box {
  Dims first;
  Dims end;

  Dims dims() const {
    Dims dims(first.size());
    std::ranges::transform(end, first, dims.begin(), std::minus());
    return dims;
  }
  // Maps the coordinates of a tensor that holds just this box to those of the whole value.
  std::vector<Expr> coordinates() const {
    std::vector<Expr> at;
    for (int axis = 0; axis < std::ssize(first); ++axis) {
      at.push_back(ir::coordinate(axis, end[axis] - first[axis]) + first[axis]);
    }
    return at;
  }
  void include(const Box& other) {
    for (size_t axis = 0; axis < first.size(); ++axis) {
      first[axis] = std::min(first[axis], other.first[axis]);
      end[axis] = std::max(end[axis], other.end[axis]);
    }
  }
};

using Boxes = std::map<Value, Box, std::greater<>>;

Box box_of(const ir::Node& node) {
  Box box{Dims(node.rank())};
  for (const Expr& extent : node.shape) box.end.push_back(extent.value());
  return box;
}

struct Part {
  Tensor elements;
  Dims first;

  Tensor view(std::vector<Expr> source, const Dims& dims, const std::optional<ir::Scalar>& fill = {}) const {
    for (size_t axis = 0; axis < source.size(); ++axis) source[axis] = source[axis] - first[axis];
    return interpreter::evaluate_view({std::move(source), fill}, elements, dims);
  }
  Tensor crop(const Box& box) const {
    return box.dims() == elements.dims() ? elements : view(box.coordinates(), box.dims());
  }
};

std::vector<Expr> source_of(const ir::View& view, const Box& box) {
  const std::vector<Expr> at = box.coordinates();
  std::vector<Expr> source;
  for (const Expr& expr : view.source) source.push_back(ir::at_coordinates(expr, at));
  return source;
}

// Returns the tensor's bytes from the box's first element to its last.
Bytes span_of(const Tensor& tensor, const Box& box) {
  int64_t first = 0;
  int64_t last = 0;
  for (size_t axis = 0; axis < box.first.size(); ++axis) {
    first = first * tensor.dims()[axis] + box.first[axis];
    last = last * tensor.dims()[axis] + box.end[axis] - 1;
  }
  return tensor.bytes().slice(first * size_of(tensor.dtype()), (last + 1 - first) * size_of(tensor.dtype()));
}

// Works out, from the result backwards, which box of each node a box of the result needs.
class Cutter {
 public:
  Cutter(const ir::Graph& graph, Value value) : graph_(graph), value_(value), all_(box_of(graph[value])) {}

  void run(int64_t most_elements, const std::function<void(const Slab&)>& visit) {
    const std::optional<int> axis = choose_axis(most_elements);
    if (!axis) return visit({evaluate_constant(graph_, value_)});
    const int64_t step = thickness(*axis, most_elements);
    for (int64_t first = 0; first < all_.end[*axis]; first += step) {
      const Boxes boxes = trace(slab_at(*axis, first, step));
      visit({evaluate(boxes), *axis, first});
      for (const auto& [value, box] : boxes) {
        if (!can_cut(value)) release_pages(span_of(uncut_.at(value).elements, box));
      }
    }
  }

 private:
  bool can_cut(Value value) const {
    const ir::Node& node = graph_[value];
    if (node.is<ir::View>()) return product(graph_[node.operands[0]].shape) != 0;
    return node.is<ir::Map>() || node.is<ir::Concat>();
  }

  int64_t thickness(int axis, int64_t most_elements) const {
    return std::max<int64_t>(1, most_elements / (element_count(all_.end) / all_.end[axis]));
  }

  Box slab_at(int axis, int64_t first, int64_t step) const {
    Box box = all_;
    box.first[axis] = first;
    box.end[axis] = std::min(first + step, all_.end[axis]);
    return box;
  }

  int64_t work_of(const Boxes& boxes) const {
    int64_t work = 0;
    for (const auto& [value, box] : boxes) work += can_cut(value) ? element_count(box.dims()) : 0;
    return work;
  }

  // Chooses the axis whose slabs touch the least memory. That counts the parts of a constant that lie between the
  // elements that a slab reads.
  std::optional<int> choose_axis(int64_t most_elements) const {
    if (element_count(all_.end) <= most_elements) return std::nullopt;
    const int64_t whole_work = work_of(trace(all_));
    std::map<int64_t, int> axes;  // The key is the number of elements that a slab touches.
    for (int axis = 0; axis < std::ssize(all_.end); ++axis) {
      const int64_t step = thickness(axis, most_elements);
      const int64_t slabs = all_.end[axis] / step;
      const Boxes boxes = trace(slab_at(axis, slabs / 2 * step, step));
      int64_t touched = work_of(boxes);
      if (all_.end[axis] == 1 || touched * slabs > 2 * whole_work) continue;
      for (const auto& [value, box] : boxes) {
        const auto* constant = graph_[value].as<ir::Constant>();
        if (constant != nullptr)
          touched += std::ssize(span_of(constant->value, box).span()) / size_of(graph_[value].dtype);
      }
      axes.emplace(touched, axis);
    }
    return axes.empty() ? std::nullopt : std::optional(axes.begin()->second);
  }

  // Leaves out the parts of a concatenation that the box misses.
  std::vector<std::pair<Value, Box>> needs_of(const ir::Node& node, const Box& box) const {
    std::vector<std::pair<Value, Box>> needs;
    int64_t start = 0;
    for (const Value operand : node.operands) {
      Box need = node.is<ir::View>() ? box_of(graph_[operand]) : box;
      if (const auto* view = node.as<ir::View>()) {
        const std::vector<Expr> source = source_of(*view, box);
        for (size_t axis = 0; axis < source.size(); ++axis) {
          const int64_t last = need.end[axis] - 1;
          need.first[axis] = std::clamp<int64_t>(source[axis].lowest(), 0, last);
          need.end[axis] = std::clamp<int64_t>(source[axis].highest(), 0, last) + 1;
        }
      } else if (const auto* concat = node.as<ir::Concat>()) {
        const int axis = concat->axis;
        const int64_t extent = graph_[operand].shape[axis].value();
        need.first[axis] = std::max<int64_t>(box.first[axis] - start, 0);
        need.end[axis] = std::min(box.end[axis] - start, extent);
        start += extent;
        if (need.first[axis] >= need.end[axis]) continue;
      }
      needs.emplace_back(operand, std::move(need));
    }
    return needs;
  }

  Boxes trace(const Box& wanted) const {
    Boxes boxes{{value_, wanted}};
    for (const auto& [value, box] : boxes) {  // Operands are inserted ahead of this loop's position.
      if (!can_cut(value)) continue;
      for (const auto& [operand, need] : needs_of(graph_[value], box)) {
        boxes.try_emplace(operand, need).first->second.include(need);
      }
    }
    return boxes;
  }

  Tensor evaluate(const Boxes& boxes) {
    std::map<Value, Part> parts;
    for (auto entry = boxes.rbegin(); entry != boxes.rend(); ++entry) {
      const auto& [value, box] = *entry;
      parts[value] = can_cut(value) ? Part{compute(graph_[value], box, parts), box.first} : uncut(value);
    }
    return parts.at(value_).crop(boxes.at(value_));
  }

  Tensor compute(const ir::Node& node, const Box& box, const std::map<Value, Part>& parts) const {
    if (const auto* view = node.as<ir::View>()) {
      return parts.at(node.operands[0]).view(source_of(*view, box), box.dims(), view->fill);
    }
    std::vector<Tensor> x;
    for (const auto& [operand, need] : needs_of(node, box)) x.push_back(parts.at(operand).crop(need));
    if (const auto* concat = node.as<ir::Concat>()) return interpreter::evaluate_concat(*concat, x, box.dims());
    return interpreter::evaluate_map(node.as<ir::Map>()->op, x, node.dtype);
  }

  const Part& uncut(Value value) {
    if (!uncut_.contains(value)) uncut_[value] = {evaluate_constant(graph_, value), Dims(graph_[value].rank())};
    return uncut_.at(value);
  }

  const ir::Graph& graph_;
  const Value value_;
  const Box all_;
  std::map<Value, Part> uncut_;  // These are evaluated whole, like constants and reductions.
};

void release_ancestors(const ir::Graph& graph, Value value) {
  std::set<Value, std::greater<>> ancestors{value};
  for (const Value ancestor : ancestors) {
    const ir::Node& node = graph[ancestor];
    ancestors.insert(node.operands.begin(), node.operands.end());
    if (const auto* constant = node.as<ir::Constant>()) release_pages(constant->value.bytes());
  }
}

}  // namespace

void Slab::for_each_run(const Dims& whole, const std::function<void(int64_t, int64_t, int64_t)>& copy) const {
  if (elements.dims() == whole) return copy(0, 0, elements.count());
  const int64_t inner = element_count(std::span(whole).subspan(axis + 1));
  const int64_t run = elements.dims()[axis] * inner;
  for (int64_t i = 0; i * run < elements.count(); ++i) copy(i * run, (i * whole[axis] + first) * inner, run);
}

void evaluate_in_slabs(const ir::Graph& graph, Value value, int64_t most_elements,
                       const std::function<void(const Slab&)>& visit) {
  Cutter(graph, value).run(most_elements, visit);
  release_ancestors(graph, value);
}

}  // namespace ingot
