// Splitting, and sequences.
#include <algorithm>

#include "compiler/onnx/operators.h"

namespace ingot::onnx {
namespace {

std::vector<Term> split_by(const Term& x, int axis, const std::vector<Expr>& sizes) {
  Expr total = 0;
  for (const Expr& size : sizes) total = total + size;
  if (!x.builder().agree(x.dim(axis), total))
    fail("the parts {} do not add up to {}", to_string(sizes), to_string(x.dim(axis)));
  std::vector<Term> parts;
  Expr start = 0;
  for (const Expr& size : sizes) {
    parts.push_back(x.slice(axis, start, size));
    start = start + size;
  }
  return parts;
}

// Returns `count` parts of this size, except that the last takes what is left.
std::vector<Expr> even_sizes(const Expr& extent, const Expr& size, int64_t count) {
  constexpr int64_t kMaxParts = 1 << 16;
  if (count > kMaxParts) fail("it would give {} parts, and the limit is {}", count, kMaxParts);
  std::vector<Expr> sizes(count, size);
  if (count > 0) sizes.back() = extent - size * (count - 1);
  return sizes;
}

Items split(Call& c) {
  const Term x = c.input(0);
  const int axis = axis_in(c.integer("axis", 0), x.rank());
  const auto count = static_cast<int64_t>(c.output_count());
  std::vector<Expr> sizes;
  if (c.opset() < 13 && c.has("split")) {
    for (const int64_t size : c.integer_list("split")) sizes.emplace_back(size);
  } else if (c.has_input(1)) {
    sizes = c.extents(1);
  } else if (c.opset() >= 18) {
    if (c.integer("num_outputs") != count) fail("num_outputs is {}, but it has {}", c.integer("num_outputs"), count);
    sizes = even_sizes(x.dim(axis), ceildiv(x.dim(axis), count), count);
  } else {
    sizes.assign(count, floordiv(x.dim(axis), count));
  }
  if (std::ssize(sizes) != count) fail("it has {} outputs, but {} sizes", count, sizes.size());
  const std::vector<Term> parts = split_by(x, axis, sizes);
  return {parts.begin(), parts.end()};
}

Items split_to_sequence(Call& c) {
  const Term x = c.input(0);
  const int axis = axis_in(c.integer("axis", 0), x.rank());
  const bool drops_axis = !c.flag("keepdims", true) && !c.has_input(1);
  if (c.has_input(1) && c.input(1).rank() > 0) return {Sequence::of(split_by(x, axis, c.extents(1)))};
  const Expr size = c.has_input(1) ? c.size(1) : 1;
  if (size.lowest() < 1) fail("the size of a part must be positive, but is {}", to_string(size));
  if (size == 1 && !x.dim(axis).is_constant()) {
    const Term rows = (drops_axis ? x : x.unsqueeze(axis + 1)).move_axis(axis, 0);
    return {Sequence{{{.term = rows, .is_rows = true}}}};
  }
  std::vector<Term> parts = split_by(x, axis, even_sizes(x.dim(axis), size, ceildiv(x.dim(axis), size).value()));
  if (drops_axis) {
    for (Term& part : parts) part = part.squeeze({axis});
  }
  return {Sequence::of(parts)};
}

// Reads input `i` as a position in a sequence. `highest` is both its limit and its default.
int64_t position_in(Call& c, size_t i, const std::vector<Term>& terms, int64_t highest) {
  const int64_t stated = c.has_input(i) ? c.size(i).value() : highest;
  const int64_t position = stated < 0 ? stated + std::ssize(terms) : stated;
  if (position < 0 || position > highest) fail("position {} is outside a sequence of {}", stated, terms.size());
  return position;
}

Term sequence_at(Call& c) {
  const Sequence& sequence = c.sequence(0);
  const Term position = c.input(1).reshape({});
  if (!sequence.has_fixed_length()) return sequence.as_rows().take(0, position);
  const Terms terms = c.elements(0);
  const auto is_like_first = [&](const Term& term) { return term.shape() == terms[0].shape(); };
  if (!c.is_constant(1) && std::ranges::all_of(terms, is_like_first)) return sequence.as_rows().take(0, position);
  return terms[position_in(c, 1, terms, std::ssize(terms) - 1)];
}

Items sequence_insert(Call& c) {
  Sequence sequence = c.sequence(0);
  const auto end = std::ssize(sequence.parts);
  const int64_t position = c.has_input(2) ? position_in(c, 2, c.elements(0), end) : end;
  sequence.parts.insert(sequence.parts.begin() + position, {c.input(1)});
  return {sequence};
}

Items sequence_erase(Call& c) {
  Terms terms = c.elements(0);
  terms.erase(terms.begin() + position_in(c, 1, terms, std::ssize(terms) - 1));
  return {Sequence::of(terms)};
}

Items sequence_empty(Call& c) {
  c.ignore("dtype");
  return {Sequence{}};
}

Term concat_from_sequence(Call& c) {
  const std::vector<Sequence::Part>& parts = c.sequence(0).all_parts();
  if (parts.empty()) fail("the sequence is empty");
  const bool stacks = c.flag("new_axis");
  const int axis = axis_in(c.integer("axis"), parts[0].term.rank() - (parts[0].is_rows ? 1 : 0) + (stacks ? 1 : 0));
  Terms terms;
  for (const auto& [term, is_rows] : parts) {
    if (!is_rows) {
      terms.push_back(stacks ? term.unsqueeze(axis) : term);
      continue;
    }
    const Expr extent = term.dim(0) * (stacks ? 1 : term.dim(axis + 1));
    terms.push_back(term.move_axis(0, axis).regroup(axis, stacks ? 1 : 2, {extent}));
  }
  return concat(terms, axis);
}

}  // namespace

Operators sequence_operators() {
  return {
      {"ConcatFromSequence", concat_from_sequence},
      {"SequenceAt", sequence_at},
      {"SequenceConstruct", [](Call& c) { return Items{Sequence::of(c.all_inputs())}; }},
      {"SequenceEmpty", sequence_empty},
      {"SequenceErase", sequence_erase},
      {"SequenceInsert", sequence_insert},
      {"SequenceLength", [](Call& c) { return c.add_sizes({c.sequence(0).length()}).reshape({}); }},
      {"Split", split},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace ingot::onnx
