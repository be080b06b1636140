#include "driver/precision/precision_pins.h"

#include <fnmatch.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "compiler/api/compile.h"
#include "driver/common/first_few.h"

namespace ingot {
namespace {

// A name may hold brackets or backslashes, so it also matches as it is.
bool fits(const std::string& glob, const std::string& name) {
  return !name.empty() && (glob == name || fnmatch(glob.c_str(), name.c_str(), 0) == 0);
}

bool matches(const std::string& glob, const Origin& origin) {
  const std::string& path = origin.module_path;
  for (size_t dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1)) {
    if (fits(glob, path.substr(0, dot))) return true;
  }
  return fits(glob, origin.node) || fits(glob, short_name(origin));
}

int width_of(Precision precision) {
  if (is_quantized(precision)) return 0;
  if (precision == Precision::fp32) return 3;
  return precision == Precision::tf32 ? 2 : 1;
}

}  // namespace

KeptPrecision parse_kept_precision(std::string_view text) {
  const size_t equals = text.rfind('=');
  if (equals == std::string_view::npos || equals == 0) {
    fail("--keep-precision must be GLOB=PRECISION, as in 'head.*=fp32', not '{}'", text);
  }
  return {std::string(text.substr(0, equals)), parse_precision(text.substr(equals + 1))};
}

Pins find_pins(const ir::Graph& graph, const std::vector<KeptPrecision>& kept, Precision model_precision) {
  std::vector<int> all(graph.origins.size());
  std::iota(all.begin(), all.end(), 0);
  Pins pins;
  for (const auto& [glob, precision, may_match_nothing] : kept) {
    if (is_quantized(precision) && precision != model_precision) {
      fail("--keep-precision {0}={1} needs -p {1}; pin the other modules wider instead", glob, name_of(precision));
    }
    bool matched = false;
    for (const int origin : all) {
      if (!matches(glob, graph.origins[origin])) continue;
      pins[origin] = precision;
      matched = true;
    }
    if (!matched && !may_match_nothing) {
      std::stable_partition(all.begin(), all.end(),
                            [&](int origin) { return !graph.origins[origin].module_path.empty(); });
      fail("--keep-precision: '{}' matches no torch module and no ONNX node (there is: {})", glob,
           first_few(short_names(graph, all)));
    }
  }
  // A pin to 8 bits needn't be kept, since every layer that can be quantised is quantised anyway.
  std::erase_if(pins, [](const auto& pin) { return is_quantized(pin.second); });
  return pins;
}

bool is_wider(Precision a, Precision b) { return width_of(a) > width_of(b); }

}  // namespace ingot
