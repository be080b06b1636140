#include "compiler/codegen/weights.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "base/error.h"
#include "base/parallel.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/interpreter/slabs.h"
#include "compiler/passes/analysis.h"
#include "runtime/bindings.h"

namespace ingot::codegen {
namespace {

constexpr int64_t kSlabElements = 1 << 19;

// Returns how many values overflowed.
int64_t saturate(const Tensor& wide, std::span<uint16_t> narrow, DType dtype) {
  const uint16_t infinity = dtype == DType::f16 ? 0x7c00 : 0x7f80;
  int64_t count = 0;
  for (size_t i = 0; i < narrow.size(); ++i) {
    if ((narrow[i] & 0x7fff) != infinity || !std::isfinite(wide.values<float>()[i])) continue;
    --narrow[i];
    ++count;
  }
  return count;
}

Tensor convert(const Tensor& tensor, const ir::Storage& storage) {
  if (const std::optional<ir::QuantType> code = storage.quant) {
    Tensor bytes(DType::u8, tensor.dims());
    std::ranges::transform(tensor.values<float>(), bytes.mutable_values<uint8_t>().begin(),
                           [&](float number) { return ir::encode(*code, number); });
    return bytes;
  }
  ir::Graph graph;
  ir::Builder builder(graph);
  return evaluate_constant(graph, builder.cast(builder.constant(tensor), storage.dtype));
}

// Returns how many values were clipped.
int64_t write_weight(const ir::Graph& graph, ir::Value value, const ir::Storage& storage, std::byte* place) {
  const Dims dims = highest_dims(graph[value].shape);
  const int64_t width = size_of(storage.dtype);
  int64_t clipped = 0;
  evaluate_in_slabs(graph, value, kSlabElements, [&](const Slab& slab) {
    Tensor stored = convert(slab.elements, storage);
    if (is_float(storage.dtype) && storage.dtype != slab.elements.dtype()) {
      clipped += saturate(slab.elements, stored.mutable_values<uint16_t>(), storage.dtype);
    }
    slab.for_each_run(dims, [&](int64_t from, int64_t to, int64_t count) {
      std::copy_n(stored.bytes().data() + from * width, count * width, place + to * width);
    });
  });
  return clipped;
}

}  // namespace

void write_weights(const ir::Graph& original, std::span<const PlacedWeight> weights, Bytes& bytes, Reporter& reporter) {
  ir::Graph graph = original;
  ir::Builder builder(graph);
  std::vector<ir::Value> ordered;
  for (const PlacedWeight& weight : weights) {
    ordered.push_back(builder.transpose(weight.value, passes::memory_order(original[weight.value])));
  }

  std::mutex reporting;
  int64_t done = 0;
  parallel_for(weights.size(), [&](size_t i) {
    const ir::Node& node = original[weights[i].value];
    INGOT_CHECK(node.storage.has_value());
    const DType dtype = node.storage->dtype;
    const int64_t clipped = write_weight(graph, ordered[i], *node.storage, bytes.mutable_data() + weights[i].offset);

    const std::lock_guard lock(reporting);
    if (clipped > 0) {
      reporter.note(strformat("{}: {} weights are too large for {}, and were clipped",
                              node.origins.empty() ? "a constant" : describe(graph.origins[node.origins[0]]), clipped,
                              name_of(dtype)));
    }
    reporter.progress("packing weights", ++done, std::ssize(weights));
  });
}

}  // namespace ingot::codegen
