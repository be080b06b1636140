#include "driver/inputs/io_formats.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/calls.h"
#include "base/error.h"
#include "compiler/api/graph.h"

namespace ingot {
namespace {

using ir::Value;

constexpr std::string_view kChannelsLast = ":nhwc";
constexpr std::array kTypes{DType::f32, DType::f16, DType::bf16, DType::u8, DType::i8,
                            DType::u16, DType::i16, DType::i32,  DType::i64};

std::optional<DType> dtype_named(std::string_view name) {
  if (name == "fp32") return DType::f32;
  if (name == "fp16") return DType::f16;
  if (name == "bf16") return DType::bf16;
  const auto* found = std::ranges::find(kTypes, name, [](DType dtype) { return name_of(dtype); });
  return found != kTypes.end() ? std::optional(*found) : std::nullopt;
}

Value to_channels_last(ir::Builder& b, Value x) { return b.transpose(x, {0, 2, 3, 1}); }
Value to_channels_first(ir::Builder& b, Value x) { return b.transpose(x, {0, 3, 1, 2}); }

void check_suits(const IoFormat& format, const ir::Node& port) {
  if (format.channels_last && port.rank() != 4) {
    fail("--io-format {}: nhwc needs four axes, but '{}' is {}", to_string(format), format.name, to_string(port.shape));
  }
  if (!is_float(port.dtype) && is_float(format.dtype)) {
    fail("--io-format {}: '{}' is {}, which a float can't hold exactly", to_string(format), format.name,
         name_of(port.dtype));
  }
}

// Works like Builder::check, but the check is deferred, so an asynchronous caller isn't made to wait for its result.
Value check_later(ir::Builder& b, Value x, Value holds, std::string message) {
  return b.add_node(ir::Check{std::move(message), /*deferred=*/true}, {x, holds}, b.dtype(x), b.shape(x));
}

Value is_finite(ir::Builder& b, Value x) {
  const Value infinity = b.scalar(b.dtype(x), std::numeric_limits<double>::infinity());
  return b.map(ir::MapOp::less, {b.map(ir::MapOp::abs, {x}), infinity});
}

Value convert_float(ir::Builder& b, Value x, DType dtype, const std::string& name) {
  const std::string advice = "give it a wider type with --io-format";
  if (!is_float(dtype)) {
    return check_later(b, b.cast(b.map(ir::MapOp::round, {x}), dtype), b.map(ir::MapOp::equal, {x, x}),
                       strformat("'{}' has a NaN, which {} can't hold; {}", name, name_of(dtype), advice));
  }
  const Value result = b.cast(x, dtype);
  if (size_of(dtype) > size_of(b.dtype(x))) return result;
  return check_later(b, result, b.map(ir::MapOp::equal, {is_finite(b, result), is_finite(b, x)}),
                     strformat("'{}' has a value that overflows {}; {}", name, name_of(dtype), advice));
}

// A float that becomes an integer rounds and saturates. Any other value that doesn't fit fails the run.
Value convert(ir::Builder& b, Value x, DType dtype, const std::string& name) {
  const DType from = b.dtype(x);
  if (from == dtype) return b.cast(x, dtype);
  if (is_float(from)) return convert_float(b, x, dtype, name);
  if (is_float(dtype)) return b.cast(x, dtype);
  const Value result = b.cast(x, dtype);
  const Value kept = b.map(ir::MapOp::equal, {b.cast(result, DType::i64), b.cast(x, DType::i64)});
  return b.check(result, kept, strformat("'{}' has a value that {} can't hold", name, name_of(dtype)));
}

void check_names(const ir::Graph& graph, const IoFormats& formats) {
  std::vector<std::string> ports;
  for (const Value input : graph.inputs) {
    if (ir::is_port(graph[input])) ports.push_back(graph[input].as<ir::Input>()->name);
  }
  for (const ir::Output& output : graph.outputs) {
    if (!output.state) ports.push_back(output.name);
  }
  for (const IoFormat& format : formats) {
    if (std::ranges::count(ports, format.name) == 0) {
      fail("--io-format: the model has no input or output '{}' (it has: {})", format.name, join(ports, ", "));
    }
    if (find_format(formats, format.name) != &format) fail("--io-format is given twice for '{}'", format.name);
  }
}

// Applies `change`, which adds nodes, to a tensor on the host.
template <class Change>
Tensor evaluated(const Tensor& tensor, Change change) {
  ir::Graph graph;
  ir::Builder b(graph);
  return evaluate_constant(graph, change(b, b.constant(tensor)));
}

Tensor in_format(const Tensor& input, const IoFormat& format) {
  const Tensor cast = evaluated(input, [&](ir::Builder& b, Value x) { return b.cast(x, format.dtype); });
  for (int64_t i = 0; i < cast.count(); ++i) {
    const double value = input.double_at(i);
    if (is_float(format.dtype) ? std::isfinite(cast.double_at(i)) == std::isfinite(value) : cast.double_at(i) == value)
      continue;
    fail(
        "--io-format {}: the sample of '{}' has the value {:g}, which {} can't hold. Values are not scaled: the "
        "model must take them as they come",
        to_string(format), format.name, value, name_of(format.dtype));
  }
  return format.channels_last ? evaluated(cast, to_channels_last) : cast;
}

// Replaces each array that has a format, in each call, by what `change` makes of it.
template <class Change>
NamedTensors for_each_array(const NamedTensors& arrays, const IoFormats& formats, Change change) {
  std::vector<Call> calls = split_calls(arrays, "the sample");
  for (Call& call : calls) {
    for (auto& [name, tensor] : call.tensors) {
      if (const IoFormat* format = find_format(formats, name)) tensor = change(tensor, *format);
    }
  }
  return join_calls(calls);
}

}  // namespace

IoFormat parse_io_format(std::string_view text) {
  // The name may hold any character, so the text is parsed from the right, and the name is what remains.
  const bool channels_last = text.ends_with(kChannelsLast);
  const std::string_view rest = text.substr(0, text.size() - (channels_last ? kChannelsLast.size() : 0));
  const size_t equals = rest.rfind('=');
  const bool named = equals != std::string_view::npos && equals > 0;
  const std::optional<DType> dtype = named ? dtype_named(rest.substr(equals + 1)) : std::nullopt;
  if (!dtype) {
    fail("--io-format must be NAME=DTYPE[:nhwc], as in image=uint8:nhwc, not '{}'; the types are {}", text,
         join(kTypes, ", ", [](DType type) { return std::string(name_of(type)); }));
  }
  return {std::string(rest.substr(0, equals)), *dtype, channels_last};
}

std::string to_string(const IoFormat& format) {
  return strformat("{}={}{}", format.name, name_of(format.dtype), format.channels_last ? kChannelsLast : "");
}

const IoFormat* find_format(const IoFormats& formats, std::string_view name) {
  const auto found = std::ranges::find(formats, name, &IoFormat::name);
  return found != formats.end() ? &*found : nullptr;
}

ir::Graph with_io_formats(ir::Graph graph, const IoFormats& formats) {
  check_names(graph, formats);
  ir::Builder b(graph);
  ir::Values renamed;
  ir::Values ports;  // For an input, the node that the caller binds.
  for (ir::Node& node : std::exchange(graph.nodes, {})) {
    for (Value& operand : node.operands) operand = renamed[operand];
    const IoFormat* format = ir::is_port(node) ? find_format(formats, node.as<ir::Input>()->name) : nullptr;
    const DType dtype = node.dtype;
    if (format != nullptr) {
      check_suits(*format, node);
      node.dtype = format->dtype;
      if (format->channels_last) std::rotate(node.shape.begin() + 1, node.shape.begin() + 2, node.shape.end());
    }
    Value value = ports.emplace_back(graph.size());
    graph.nodes.push_back(std::move(node));
    if (format != nullptr) {
      value = convert(b, format->channels_last ? to_channels_first(b, value) : value, dtype, format->name);
    }
    renamed.push_back(value);
  }
  for (Value& input : graph.inputs) input = ports[input];
  for (ir::Output& tensor : graph.tensors) tensor.value = renamed[tensor.value];
  for (Value& check : graph.checks) check = renamed[check];
  for (ir::Output& output : graph.outputs) {
    output.value = renamed[output.value];
    const IoFormat* format = find_format(formats, output.name);
    if (format == nullptr || output.state) continue;
    check_suits(*format, graph[output.value]);
    b.set_origins(graph[output.value].origins);
    output.value =
        passes::map_parts(b, output.value, [&](Value part) { return convert(b, part, format->dtype, output.name); });
    if (format->channels_last) output.value = to_channels_last(b, output.value);
  }
  return graph;
}

NamedTensors with_io_formats(const NamedTensors& inputs, const IoFormats& formats) {
  return for_each_array(inputs, formats, in_format);
}

NamedTensors in_model_layout(const NamedTensors& outputs, const IoFormats& formats) {
  return for_each_array(outputs, formats, [](const Tensor& output, const IoFormat& format) {
    return format.channels_last && output.dims().size() == 4 ? evaluated(output, to_channels_first) : output;
  });
}

}  // namespace ingot
