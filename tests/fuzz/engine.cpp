// Engine files, which are read but not run. An input without an engine's first byte is a plan alone, which can grow
// and shrink with no header to match.
#include "fuzz/fuzz.h"
#include "runtime/engine_file.h"
#include "runtime/plan_codec.h"

namespace ingot::fuzz {

void take(std::string_view input) {
  const Bytes bytes = exact_copy(input);
  Plan plan;
  const auto read_plan = [&] {
    plan = decode_plan(bytes);
    plan.weight_data = Bytes::copy_of("weights");
    verify(plan);
  };
  if (!is_taken([&] { plan = parse_engine(bytes, kName); }) &&
      (input.starts_with('\x89') || !is_taken(read_plan, ""))) {
    return;
  }
  is_taken([&] { to_string(plan); }, "");
}

}  // namespace ingot::fuzz
