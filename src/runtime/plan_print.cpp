#include "base/format.h"
#include "runtime/plan.h"

namespace ingot {
namespace {

std::string describe(const Buffer& buffer) {
  switch (buffer.space) {
    case Space::input: return strformat("input {}", buffer.offset);
    case Space::output: return strformat("output {}", buffer.offset);
    case Space::weights: return strformat("weights +{}", buffer.offset);
    case Space::arena: return strformat("arena +{}", buffer.offset);
    case Space::fault: return strformat("faults +{}", buffer.offset);
    case Space::size: return strformat("sizes +{}", buffer.offset);
  }
  return {};
}

std::string describe(const PointerArgument& pointer) { return strformat("b{}", pointer.buffer); }

std::string describe(const SizeArgument& size) { return to_string(size.value); }

std::string describe(const TensorMapArgument& map) {
  std::string text =
      strformat("map(b{} +{} {} dims {} strides {} box [{}] steps [{}] swizzle {}", map.buffer, to_string(map.offset),
                map.round_to_tf32 ? "tf32" : name_of(map.dtype), to_string(map.dims), to_string(map.strides),
                join(map.box, ","), join(map.element_strides, ","), map.swizzle_bytes);
  if (map.im2col) {
    text += strformat(" im2col [{}]..[{}]", join(map.im2col->lower_corner, ","), join(map.im2col->upper_corner, ","));
  }
  return text + ")";
}

std::string describe_geometry(const Launch& launch, Backend backend) {
  if (backend == Backend::cpu) return "tasks " + to_string(launch.grid[0]);
  const auto axes = [](const std::array<Expr, 3>& extents) { return to_string(Shape(extents.begin(), extents.end())); };
  const Block block = block_of(launch);
  std::string text = strformat("grid {} threads {}", axes(launch.grid),
                               launch.block ? axes(block.threads) : std::to_string(launch.threads));
  if (launch.cluster > 1) text += strformat(" cluster {}", launch.cluster);
  if (block.shared_bytes != 0) text += " shared " + to_string(block.shared_bytes);
  if (launch.dependent) text += " dependent";
  return text;
}

std::string describe_launch(const Plan& plan, size_t index) {
  const Launch& launch = plan.launches[index];
  const std::string arguments = join(launch.arguments, ", ", [](const Argument& argument) {
    return std::visit([](const auto& one) { return describe(one); }, argument);
  });
  std::string text = strformat("launch {}: {}\n  k{}({})\n  {}\n", index, launch.label, launch.kernel, arguments,
                               describe_geometry(launch, plan.requirements.backend));
  // An invalid plan is the one most worth printing, so indices aren't trusted.
  for (const size_t origin : launch.origins) {
    text += strformat("  from {}\n", origin < plan.origins.size() ? describe(plan.origins[origin]) : "?");
  }
  return text;
}

std::string describe(const Steps& steps, const std::string& indent) {
  std::string text;
  for (const Step& step : steps) {
    text += indent;
    if (const auto* segment = std::get_if<step::Segment>(&step.action)) {
      text += strformat("launch {} from {} on\n", segment->count, segment->first);
    } else if (const auto* read = std::get_if<step::Read>(&step.action)) {
      text += strformat("{} = b{}\n", read->size, read->buffer);
    } else if (const auto* assign = std::get_if<step::Assign>(&step.action)) {
      text += join(assign->assignments, ", ",
                   [](const Assignment& one) { return one.size + " = " + to_string(one.value); }) +
              "\n";
    } else if (const auto* copy = std::get_if<step::Copy>(&step.action)) {
      text += strformat("copy {} bytes of b{} to b{} +{}\n", to_string(copy->bytes), copy->from, copy->to,
                        to_string(copy->offset));
    } else if (const auto* branch = std::get_if<step::Branch>(&step.action)) {
      text += strformat("if b{}\n{}{}else\n{}", branch->condition, describe(branch->then, indent + "  "), indent,
                        describe(branch->otherwise, indent + "  "));
    } else {
      const auto& repeat = std::get<step::Repeat>(step.action);
      text += strformat("for {} below {}{}\n{}", repeat.counter, to_string(repeat.limit),
                        repeat.condition ? strformat(" while b{}", *repeat.condition) : "",
                        describe(repeat.body, indent + "  "));
    }
  }
  return text;
}

}  // namespace

std::string to_string(const Condition& condition) {
  return strformat("{} needs {} = {}", condition.user, to_string(condition.left), to_string(condition.right));
}

std::string summarize(const Plan& plan) {
  std::string text;
  const auto line = [&](std::string_view heading, const std::string& value) {
    text += strformat("{:<11}{}\n", heading, value);
  };
  line("target", to_string(plan.requirements));
  line("precision", plan.precision);
  line("compiler", plan.compiler);
  line("kernels", strformat("{} launches of {} kernels", plan.launches.size(), plan.kernels.size()));
  line("memory", strformat("{} bytes of weights, {} of activations", plan.weights.size(), plan.arena_size));
  for (const Dimension& dimension : plan.dimensions) {
    const std::string range = strformat("{} = {}..{}", dimension.name, dimension.min, dimension.max);
    if (dimension.is_computed()) {
      line("computed", strformat("{}{}, by {}", range, dimension.on_device ? " on the GPU" : "", dimension.meaning));
    } else {
      line("dimension", strformat("{}, tuned for {}", range, dimension.opt));
    }
  }
  for (const Condition& condition : plan.conditions) line("condition", to_string(condition));
  const auto describe_port = [](const Port& port) {
    return strformat("{}: {} {}{}{}", port.name, name_of(port.dtype), to_string(port.shape),
                     port.fixed_value.empty() ? "" : ", fixed to ", port.fixed_value);
  };
  for (const Port& port : plan.inputs) line("input", describe_port(port));
  for (const Port& port : plan.outputs) line("output", describe_port(port));
  return text;
}

std::string to_string(const Plan& plan) {
  std::string text = summarize(plan) + "\n";
  for (size_t i = 0; i < plan.buffers.size(); ++i) {
    text += strformat("b{} = {}, {} bytes\n", i, describe(plan.buffers[i]), plan.buffers[i].size);
  }
  for (size_t i = 0; i < plan.kernels.size(); ++i) {
    text += strformat("k{} = {}, {} bytes\n", i, plan.kernels[i].entry, plan.kernels[i].binary.size());
  }
  for (size_t i = 0; i < plan.faults.size(); ++i) {
    text += strformat("fault {}{}: {}\n", i, plan.faults[i].deferred ? ", deferred" : "", plan.faults[i].message);
  }
  text += "\n";
  for (size_t i = 0; i < plan.launches.size(); ++i) text += describe_launch(plan, i);
  if (!plan.steps.empty()) text += "\n" + describe(plan.steps, "");
  return text;
}

}  // namespace ingot
