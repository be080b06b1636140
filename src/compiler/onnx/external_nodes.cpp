#include "compiler/onnx/external_nodes.h"

#include <algorithm>

#include "compiler/external/formula.h"
#include "compiler/external/instantiate.h"

namespace ingot::onnx {
namespace {

using external::Formulas;
using external::TensorSpec;
using Language = ir::ExternalCode::Language;

constexpr int64_t kKernelVersion = 1;

const AttributeProto* find_attribute(const NodeProto& node, std::string_view name) {
  const auto found = std::ranges::find(node.attributes, name, &AttributeProto::name);
  return found == node.attributes.end() ? nullptr : &*found;
}

// The two attributes are those that TensorRT reads.
external::PluginName plugin_name_of(const NodeProto& node) {
  const AttributeProto* space = find_attribute(node, "plugin_namespace");
  const AttributeProto* version = find_attribute(node, "plugin_version");
  return {std::string(space != nullptr ? space->text : node.op.domain), std::string(node.op.name),
          std::string(version != nullptr ? version->text : "1")};
}

std::vector<std::string_view> texts(Call& call, std::string_view name) {
  return call.has(name) ? call.text_list(name) : std::vector<std::string_view>();
}

// "float32[N, 2 * C]", or for an input just "float32".
TensorSpec parse_tensor(std::string name, std::string_view text) {
  const size_t bracket = text.find('[');
  TensorSpec spec{std::move(name), external::parse_dtype(text.substr(0, bracket))};
  if (bracket == std::string_view::npos) return spec;
  if (!text.ends_with(']')) fail("'{}' should be a type and a shape, as in float32[N,4]", text);
  spec.shape = external::split_list(text.substr(bracket + 1, text.size() - bracket - 2));
  return spec;
}

std::vector<TensorSpec> parse_tensors(std::string_view prefix, const std::vector<std::string_view>& texts) {
  std::vector<TensorSpec> specs;
  specs.reserve(texts.size());
  for (const std::string_view text : texts)
    specs.push_back(parse_tensor(strformat("{}{}", prefix, specs.size()), text));
  return specs;
}

Formulas formulas(Call& call, std::string_view name) {
  const std::vector<std::string_view> found = texts(call, name);
  return {found.begin(), found.end()};
}

external::Expected parse_expected(std::string_view text) {
  const TensorSpec spec = parse_tensor("", text);
  external::Expected expected{spec.dtype.value_or(DType::f32)};
  for (const std::string& size : spec.shape.value_or(Formulas{})) {
    expected.dims.push_back(size == "?" ? -1 : external::parse_formula(size, {}).value());
  }
  return expected;
}

Items instantiate(Call& call, const external::Plugin& plugin, external::PluginNode node) {
  for (size_t i = 0; i < call.input_count(); ++i) node.inputs.push_back(call.input(i).value());
  node.outputs = call.output_count();
  Items outputs;
  for (const ir::Value value : external::instantiate(call.builder(), plugin, node))
    outputs.emplace_back(Term(call.builder(), value));
  return outputs;
}

}  // namespace

Items inline_kernel(Call& call) {
  if (const int64_t version = call.integer("version"); version != kKernelVersion) {
    fail("it has version {}, but this Ingot reads version {}", version, kKernelVersion);
  }
  external::Variant variant{.inputs = parse_tensors("in", texts(call, "inputs")),
                            .conditions = formulas(call, "requires"),
                            .outputs = parse_tensors("out", call.text_list("outputs")),
                            .scratch = parse_tensors("scratch", texts(call, "scratch"))};
  for (size_t i = 0; !call.has("inputs") && i < call.input_count(); ++i)
    variant.inputs.push_back({strformat("in{}", i)});

  external::LaunchSpec launch{.kernel = std::string(call.text("kernel")),
                              .grid = formulas(call, "grid"),
                              .block = formulas(call, "block"),
                              .shared_bytes = std::string(call.text("shared_bytes", "0"))};
  if (launch.grid.empty()) fail("the attribute 'grid' is missing");
  for (const TensorSpec& input : variant.inputs) launch.arguments.push_back(input.name);
  for (const std::string& scalar : formulas(call, "scalars")) launch.arguments.push_back(scalar);
  for (const TensorSpec& output : variant.outputs) launch.arguments.push_back(output.name);
  for (const TensorSpec& scratch : variant.scratch) launch.arguments.push_back(scratch.name);
  variant.launches = {launch};

  const std::string_view language = call.choice("language", {"ptx", "cuda", "cpp"});
  const ir::ExternalCode code{language == "ptx" ? Language::ptx : (language == "cuda" ? Language::cuda : Language::cpp),
                              Bytes::copy_of(call.text("code"))};
  const external::PluginName name{.name = std::string(call.text("name", launch.kernel))};
  return instantiate(call, {{name, {variant}}, {{launch.kernel, code}}, "the kernel " + name.name}, {});
}

bool names_plugin(const NodeProto& node) {
  return find_attribute(node, "plugin_version") != nullptr || find_attribute(node, "plugin_namespace") != nullptr;
}

bool names_namespace(const NodeProto& node) {
  const AttributeProto* space = find_attribute(node, "plugin_namespace");
  return space != nullptr && !space->text.empty();
}

const external::Plugin* find_plugin(const NodeProto& node, std::span<const external::Plugin> plugins) {
  const auto found =
      std::ranges::find(plugins, plugin_name_of(node), [](const auto& one) { return one.contract.name; });
  return found == plugins.end() ? nullptr : &*found;
}

std::string why_unresolved(const NodeProto& node, std::span<const external::Plugin> plugins) {
  const auto describe = [](const external::PluginName& name) {
    return strformat("(namespace '{}', name '{}', version '{}')", name.space, name.name, name.version);
  };
  const std::string offered = join(plugins, ", ", [&](const external::Plugin& plugin) {
    return strformat("{} from {}", describe(plugin.contract.name), plugin.file);
  });
  return strformat("it needs the plugin {}, but --custom-plugin offers {}", describe(plugin_name_of(node)),
                   plugins.empty() ? "none" : offered);
}

Items call_plugin(Call& call, const NodeProto& node, const external::Plugin& plugin) {
  external::PluginNode plugin_node{.signature = std::string(call.text("ingot_signature", ""))};
  for (const std::string_view text : texts(call, "ingot_outputs")) plugin_node.expected.push_back(parse_expected(text));
  if (!plugin_node.expected.empty() && plugin_node.expected.size() != call.output_count()) {
    fail("'ingot_outputs' describes {} outputs, but there are {}", plugin_node.expected.size(), call.output_count());
  }
  for (const AttributeProto& attribute : node.attributes) {
    const std::string name(attribute.name);
    call.ignore(name);
    if (name == "plugin_version" || name == "plugin_namespace" || name.starts_with("ingot_") || !call.has(name))
      continue;
    std::optional<ir::Scalar>& value = plugin_node.attributes[name];
    if (attribute.type == AttributeProto::Type::integer) value = call.integer(name);
    if (attribute.type == AttributeProto::Type::real) value = call.real(name);
  }
  return instantiate(call, plugin, std::move(plugin_node));
}

}  // namespace ingot::onnx
