// Selectors say which nodes of a model a plugin replaces: NAMESPACE::Name=TARGET[;TARGET...][@where=GLOBS][@lift=LIFT].
// docs/plugins.md gives their meaning.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "package/model_nodes.h"

namespace ingot {

// One kind of thing to look for.
struct Pattern {
  enum class Kind : uint8_t { name, around, module, call, nodes };  // A name is a class's, a node's or an operator's.

  Kind kind = Kind::name;
  std::vector<std::string> words;  // There is one word, except for `nodes`. A module's word is a glob.
};

struct SelectorTarget {
  Pattern first;
  std::optional<Pattern> last;  // For a span, the pattern at which it ends.
};

struct Selector {
  std::string space;
  std::string name;
  std::vector<SelectorTarget> targets;
  std::vector<std::string> where;   // If there are any of these globs, a match's module must fit one.
  std::vector<std::string> except;  // A match's module must fit none of these globs.
  bool fold_conv_bn = false;
};

Selector parse_selector(std::string_view text);
// What `parse_selector` takes. A shell needs it quoted.
std::string to_string(const Selector& selector);

// What one plugin node replaces: ascending positions among the model's nodes.
using Region = std::vector<int>;
using Regions = std::vector<Region>;

// Returns the smallest region that has these nodes. It leaves out the fixed ones, and takes in every other node of the
// same call of a torch function.
Region region_of(const ModelNodes& nodes, std::span<const int> positions);
// The innermost module that has all of a region. The root's path is empty.
ModuleCall module_of(const ModelNodes& nodes, const Region& region);

// Returns the matches in the order of their first nodes. There may be none, and they may overlap.
Regions find_matches(const ModelNodes& nodes, const Selector& selector);

// The matches of each selector, as `prepare` carves them. It throws, with the near misses, if a target has no match,
// if regions overlap, or if replacing them would make a cycle.
std::vector<Regions> match_selectors(const ModelNodes& nodes, std::span<const Selector> selectors);

// Returns a short selector whose matches are exactly the `region_of` of each of these. The caller gives it its name.
Selector selector_for(const ModelNodes& nodes, const Regions& regions);

}  // namespace ingot
