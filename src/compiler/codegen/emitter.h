// Writes the statements that compute elements of tensors, for a few neighbouring lanes at once.
//
// Asked for a value at some coordinates, it loads the value if that is stored, and otherwise computes it from its
// operands. Coordinates may mention lane(). What doesn't vary with the lane stays scalar, and a load whose address
// advances with it becomes one vector load.
#pragma once

#include <map>

#include "compiler/codegen/source.h"
#include "compiler/passes/analysis.h"

namespace ingot::codegen {

// A variable of the generated code, in [0, extent).
Expr variable(std::string_view name, const Expr& extent);

// A literal or a variable, in the type that arithmetic is done in.
struct Term {
  std::string text;
  bool varying = false;   // It is a Vec, with a value for each lane.
  std::string unrounded;  // Of codes: the variable that they were rounded from, since storing rounds by itself.

  std::string in_lane() const { return varying ? text + "[lane]" : text; }
};

class Emitter {
 public:
  Emitter(const Job& job, Source& source, int lanes);

  const Expr& lane() const { return lane_; }

  Code body;

  // From now on, loads whose addresses don't depend on data go to `fetch`, into the `fields` of a struct `fetched`.
  void hoist_loads() { hoisting_ = true; }
  Code fields;
  Code fetch;
  // The bytes that a thread has fetched, at addresses that do or don't depend on this variable.
  int fetched_bytes(const Expr& variable, bool dependent) const;

  // Lets one store have the cheaper check for overflow: the body updates a variable `peak`, and `peak_check` tests
  // that, given the anchor's value `sum`.
  void track_peak() { can_track_peak_ = lanes_ > 1; }
  Code peak_check;

  // The coordinates in the group's domain at which members are computed.
  void move_to(std::vector<Expr> point) { point_ = std::move(point); }
  const std::vector<Expr>& point() const { return point_; }
  // Gives a member its value at this point. Anchors and reductions get theirs this way.
  void bind(const Member& member, Term term);
  Term value_of(const Member& member);
  // The operand of a member, at these coordinates if it is not a member itself.
  Term operand_of(ir::Value operand, const std::vector<Expr>& at);
  // A value that is not a member.
  Term value_at(const passes::Access& access) { return evaluate(access, {}); }
  void store(const Member& member, const Term& value);
  // Such stores share one branch, which comes with the next check_stores(), open() or close().
  void store_for_later_check(const Member& member, const Term& value);
  void check_stores();

  // Opens a block, given its first line; what is computed inside is forgotten when it closes.
  void open(std::string_view line);
  void close(std::string_view line = "}");

  // Declares a variable. If it varies, `expression` may use `lane`.
  Term define(DType dtype, bool varying, const std::string& expression);
  std::string new_name() { return strformat("v{}", names_++); }

 private:
  // Expressions that are not negative where a value is wanted. Elsewhere its coordinates may be out of bounds.
  using Guard = std::vector<Expr>;

  struct Key {
    ir::Value value;
    std::vector<Expr> at;
    Guard guard;
    bool operator<(const Key& other) const;
  };

  struct Fetched {
    Expr offset;
    int bytes;
  };

  // A store that may have overflowed, as the names of its variables.
  struct Unchecked {
    std::string exact;
    std::string stored;
    std::string fault;
    bool varying;
  };

  const Term* recall(const Key& key) const;
  Term evaluate(const passes::Access& access, const Guard& guard);
  Term compute(const ir::Node& node, const passes::Access& access, const Guard& guard);
  // The same coordinates, each held in a variable, so that the views that follow don't repeat their expressions.
  std::vector<Expr> in_variables(std::vector<Expr> at);
  Term apply(ir::Value value, const std::vector<Term>& operands, const Guard& guard);
  Term view(const ir::Node& node, const std::vector<Expr>& at, const Guard& guard);
  Term concat(const ir::Node& node, const std::vector<Expr>& at, const Guard& guard);
  Term gather(const passes::Access& access, const Guard& guard);
  Term find(const passes::Access& access);
  Term check(ir::Value value, const std::vector<Term>& operands, const Guard& guard);
  bool try_tracking_peak(ir::Value value, const Term& stored);
  Term load(const passes::Access& access, const Guard& guard);
  Term choose(DType dtype, const Guard& condition, const Term& then, const Term& otherwise);

  // Adds `at_least_zero` to the guard, unless it always holds.
  void require(Guard& guard, Expr at_least_zero) const;
  static bool never_holds(const Guard& guard);
  std::string condition(const Guard& guard);
  bool varies(std::span<const Expr> exprs) const;
  bool depends_on_data(std::span<const Expr> exprs) const;
  // The first lane's offset, if one aligned access covers all lanes.
  std::optional<Expr> vector_offset(const Expr& offset, DType dtype) const;
  std::string declaration(std::string_view type, bool varying, std::string_view name) const;

  const Job& job_;
  Source& source_;
  int lanes_;
  Expr lane_;
  bool fast_ = false;
  bool hoisting_ = false;
  // It ends once the code may give an infinity that stems neither from the anchor nor from `narrow_loads_`.
  bool can_track_peak_ = false;
  std::vector<std::pair<std::string, DType>> narrow_loads_;  // Vectors of 16-bit activations, as they were loaded.
  std::vector<Unchecked> unchecked_;
  int names_ = 0;
  std::vector<Expr> point_;
  std::map<ir::Value, const Member*> members_;
  std::vector<std::map<Key, Term>> scopes_{1};
  std::map<std::string, bool> gathered_;  // The variables that hold indices read from data, and whether they vary.
  std::vector<Fetched> fetched_;
};

}  // namespace ingot::codegen
