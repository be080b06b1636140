// Normalisations. Statistics are taken in at least 32 bits, and the variance about the mean, which loses no digits.
#include "compiler/onnx/operators.h"

namespace ingot::onnx {
namespace {

double epsilon(Call& c) { return c.real("epsilon", 1e-5F); }

// `stash_type` asks for a precision, and float32 is as low as Ingot goes.
Term in_stash_type(Call& c, const Term& x) {
  return dtype_of(c.integer("stash_type", 1)) == DType::f64 ? x.cast(DType::f64) : x.widened();
}

Term inverse_root(const Term& x) { return 1 / x.map(MapOp::sqrt); }

struct Standardized {
  Term value;
  Term mean;
  Term inverse_deviation;
};

Standardized standardize(const Term& x, const std::vector<int>& axes, double epsilon) {
  const Term mean = x.mean(axes);
  const Term centred = x - mean;
  const Term inverse_deviation = inverse_root((centred * centred).mean(axes) + epsilon);
  return {centred * inverse_deviation, mean, inverse_deviation};
}

// Applies inputs 1 and 2, which run along axis 1.
Term scale_and_shift(Call& c, const Term& x) {
  const Term scaled = x * c.input(1, 1).cast(x.dtype()).aligned_with(x, 1);
  return scaled + c.input(2, 1).cast(x.dtype()).aligned_with(x, 1);
}

Items batch_norm(Call& c) {
  const Term input = c.input(0);
  if (input.rank() == 0) fail("its input has no batch axis");
  const Term x = input.rank() == 1 ? input.widened().unsqueeze(1) : input.widened();
  const auto parameter = [&](size_t i) { return c.input(i).cast(x.dtype()); };
  c.ignore("spatial");  // The parameters' shape tells the same as this attribute.
  const double momentum = c.real("momentum", 0.9F);
  Term mean = parameter(3);
  Term variance = parameter(4);
  Items running;
  if (c.flag("training_mode")) {
    std::vector<int> axes = axes_between(1, x.rank());
    axes.at(0) = 0;
    const Term centre = x.mean(axes);
    mean = centre.squeeze(axes);
    variance = power(x - centre, 2).mean(axes).squeeze(axes);
    running = {(parameter(3) * momentum + mean * (1 - momentum)).cast(c.input(3).dtype()),
               (parameter(4) * momentum + variance * (1 - momentum)).cast(c.input(4).dtype())};
  }
  const Term scale = parameter(1) / (variance + epsilon(c)).map(MapOp::sqrt);
  const Term shift = parameter(2) - mean * scale;
  const Term scaled = x * scale.aligned_with(x, 1);
  running.insert(running.begin(), (scaled + shift.aligned_with(x, 1)).cast(input.dtype()).reshape(input.shape()));
  return running;
}

std::vector<int> trailing_axes(Call& c, const Term& x) {
  return axes_between(axis_in(c.integer("axis", -1), x.rank()), x.rank());
}

Items layer_norm(Call& c) {
  const Term x = in_stash_type(c, c.input(0));
  const Standardized result = standardize(x, trailing_axes(c, x), epsilon(c));
  Term y = result.value * c.input(1).cast(x.dtype()).broadcast(x.shape());
  if (c.has_input(2)) y = y + c.input(2).cast(x.dtype()).broadcast(x.shape());
  const DType stash = dtype_of(c.integer("stash_type", 1));
  return {y.cast(c.input(0).dtype()), result.mean.cast(stash), result.inverse_deviation.cast(stash)};
}

Term rms_norm(Call& c) {
  const Term x = in_stash_type(c, c.input(0));
  const Term scale = c.input(1);
  const Term normalized = x * inverse_root((x * x).mean(trailing_axes(c, x)) + epsilon(c));
  return (normalized * scale.cast(x.dtype()).broadcast(x.shape())).cast(scale.dtype());
}

Term instance_norm(Call& c, const Term& x) {
  return scale_and_shift(c, standardize(x, axes_between(2, x.rank()), epsilon(c)).value);
}

Term group_norm(Call& c, const Term& x) {
  const int64_t groups = c.integer("num_groups");
  if (groups < 1 || !provably_multiple(x.dim(1), groups)) {
    fail("{} channels do not divide into {} groups", to_string(x.dim(1)), groups);
  }
  const Term grouped = in_stash_type(c, x).regroup(1, 1, {groups, floordiv(x.dim(1), groups)});
  const Term y = standardize(grouped, axes_between(2, grouped.rank()), epsilon(c)).value;
  // Opset 18 has a scale for each group, and opset 21 for each channel.
  return c.opset() < 21 ? scale_and_shift(c, y).reshape(x.shape()) : scale_and_shift(c, y.reshape(x.shape()));
}

Term mean_variance_norm(Call& c, const Term& x) {
  const std::vector<int> axes = axes_in(c.integer_list("axes", Dims{0, 2, 3}), x.rank());
  const Term centred = x - x.mean(axes);
  return centred * (1 / ((centred * centred).mean(axes).map(MapOp::sqrt) + 1e-9));
}

Term lp_norm(Call& c, const Term& x) {
  const int axis = axis_in(c.integer("axis", -1), x.rank());
  const int64_t p = c.integer("p", 2);
  if (p != 1 && p != 2) fail("p must be 1 or 2, but is {}", p);
  const Term norm = p == 1 ? x.map(MapOp::abs).sum({axis}) : (x * x).sum({axis}).map(MapOp::sqrt);
  return x / where(equal(norm, 0), 1, norm);
}

Term local_response_norm(Call& c, const Term& x) {
  const int64_t size = c.integer("size");
  if (size < 1 || x.rank() < 2) fail("it needs a positive size and a channel axis");
  std::vector<Expr> source = ir::coordinates(x.shape());
  source[1] = source[1] + ir::coordinate(x.rank(), size) - (size - 1) / 2;
  const Term neighbours = x.view(joined({x.shape(), {size}}), source, 0.0);
  const Term energy = (neighbours * neighbours).mean({x.rank()}).reshape(x.shape());
  return x / power(energy * c.real("alpha", 1e-4F) + c.real("bias", 1), c.real("beta", 0.75));
}

}  // namespace

Operators normalization_operators() {
  return {
      {"BatchNormalization", batch_norm},
      {"GroupNormalization", on_floats<group_norm>},
      {"InstanceNormalization", on_floats<instance_norm>},
      {"LRN", on_floats<local_response_norm>},
      {"LayerNormalization", layer_norm},
      {"LpNormalization", on_floats<lp_norm>},
      {"MeanVarianceNormalization", on_floats<mean_variance_norm>},
      {"RMSNormalization", rms_norm},
  };
}

}  // namespace ingot::onnx
