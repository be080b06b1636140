#include "compiler/kernelgen/trial.h"

#include <algorithm>

#include "base/statistics.h"
#include "compiler/external/instantiate.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/axes.h"
#include "compiler/passes/analysis.h"
#include "runtime/load_program.h"
#include "runtime/run_plan.h"

namespace ingot::kernelgen {
namespace {

using ir::Value;

constexpr double kMillisecondsForEachTiming = 20;

// Adds the weights as constants, after the data that `site` has.
ir::Values add_plugin(ir::Builder& builder, const external::Plugin& plugin, const SampledRegion& sampled,
                      external::PluginNode site) {
  const ir::Graph& graph = sampled.region.graph;
  for (const Value weight : std::span(graph.inputs).subspan(site.inputs.size())) {
    site.inputs.push_back(builder.constant(*find_tensor(sampled.sample, graph[weight].as<ir::Input>()->name)));
  }
  site.outputs = graph.outputs.size();
  site.signature = sampled.region.signature;
  return external::instantiate(builder, plugin, site);
}

Tensor as_in_memory(const Tensor& tensor, const std::vector<int>& order, DType dtype) {
  ir::Graph graph;
  ir::Builder builder(graph);
  return evaluate_constant(graph, builder.cast(builder.transpose(builder.constant(tensor), order), dtype));
}

}  // namespace

NamedTensors run_plugin(const external::Plugin& plugin, const SampledRegion& site, const CompileOptions& options) {
  const ir::Graph& region = site.region.graph;
  ir::Graph graph{.dimensions = region.dimensions};
  ir::Builder builder(graph);
  external::PluginNode node;
  for (const Value x : std::span(region.inputs).first(site.region.inputs.size())) {
    node.inputs.push_back(builder.input(region[x].as<ir::Input>()->name, region[x].dtype, region[x].shape));
  }
  for (const ir::Output& y : region.outputs)
    node.expected.push_back({region[y.value].dtype, Dims(region[y.value].rank(), -1)});
  for (size_t i = 0; const Value y : add_plugin(builder, plugin, site, node))
    builder.output(region.outputs[i++].name, y);
  Reporter silent;
  return run_plan(compile(std::move(graph), options, silent), site.sample);
}

PluginTimer::PluginTimer(const external::Plugin& plugin, const SampledRegion& site, const CompileOptions& options) {
  const ir::Graph& region = site.region.graph;
  ir::Graph graph{.dimensions = region.dimensions};
  ir::Builder builder(graph);
  external::PluginNode node;
  for (size_t i = 0; i < site.region.inputs.size(); ++i) {
    const external::TensorSpec& spec = plugin.contract.variants[0].inputs[i];
    const std::vector<int>& order = site.region.inputs[i].order;
    const DType dtype = spec.dtype.value_or(DType::f32);
    Shape shape;
    for (const int axis : order) shape.push_back(region[region.inputs[i]].shape[axis]);
    node.inputs.push_back(builder.transpose(builder.input(spec.name, dtype, shape), ir::inverse_order(order)));
    tensors_.push_back({spec.name, as_in_memory(*find_tensor(site.sample, spec.name), order, dtype)});
  }
  for (size_t i = 0; const Value y : add_plugin(builder, plugin, site, node)) {
    builder.output(region.outputs[i++].name, passes::look_through_views(graph, y).value);
  }
  Reporter silent;
  program_ = load_program(compile(std::move(graph), options, silent));
  executor_ = program_->make_executor();

  Bindings& bindings = bindings_.emplace(program_->plan());
  for (const auto& [name, x] : tensors_)
    bindings.bind_input(name, x.bytes().data(), x.dtype(), x.dims(), /*on_device=*/false);
  for (const Port& port : program_->plan().main().outputs) {
    tensors_.push_back({port.name, Tensor(port.dtype, bindings.output_dims(port.name))});
    const std::span<std::byte> memory = tensors_.back().tensor.mutable_values<std::byte>();
    bindings.bind_output(port.name, memory.data(), memory.size(), /*on_device=*/false);
  }
  bindings.check_complete();
  const double once = summarize(executor_->time(bindings, 1, 3)).min;
  iterations_ = static_cast<int>(std::clamp(kMillisecondsForEachTiming / std::max(once, 1e-3), 3.0, 200.0));
}

double PluginTimer::microseconds() { return 1000 * summarize(executor_->time(*bindings_, 2, iterations_)).p50; }

std::vector<double> PluginTimer::launch_microseconds() {
  const std::vector<Launch>& launches = program_->plan().main().launches;
  std::vector<std::vector<double>> times(launches.size());
  for (int run = 0; run < iterations_; ++run) {
    for (size_t i = 0; const double milliseconds : executor_->profile(*bindings_, 1))
      times[i++].push_back(milliseconds);
  }
  std::vector<double> medians;
  for (size_t i = 0; i < launches.size(); ++i) {
    if (launches[i].label.starts_with(external::kPluginLabel)) medians.push_back(1000 * summarize(times[i]).p50);
  }
  return medians;
}

}  // namespace ingot::kernelgen
