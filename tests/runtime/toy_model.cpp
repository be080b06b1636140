#include "runtime/toy_model.h"

#include "compiler/toolchain/toolchain.h"
#include "runtime/engine_file.h"
#include "support/environment.h"
#include "support/tensors.h"

namespace ingot::test {
namespace {

const std::string kRows = R"(
inline void scale_row(long n, const float* x, const float* factors, float* scaled, unsigned* faults) {
  if ((unsigned long)x % 16 != 0) faults[1] = 1;
  for (int c = 0; c < 4; ++c) scaled[4 * n + c] = x[4 * n + c] * factors[c];
}
inline void gather_row(long n, const float* scaled, const int* index, float* y, long rows, unsigned* faults) {
  if ((unsigned long)index % 16 != 0 || (unsigned long)y % 16 != 0) faults[1] = 1;
  if (index[n] < 0 || index[n] >= rows) { faults[0] = 1; return; }
  for (int c = 0; c < 4; ++c) y[4 * n + c] = scaled[4 * index[n] + c];
}
)";

const std::string kCpuSource = kRows + R"(
extern "C" void scale(const long* a, long first, long end) {
  for (long n = first; n < end; ++n) scale_row(n, (float*)a[0], (float*)a[1], (float*)a[2], (unsigned*)a[3]);
}
extern "C" void gather(const long* a, long first, long end) {
  for (long n = first; n < end; ++n) gather_row(n, (float*)a[0], (int*)a[1], (float*)a[2], a[3], (unsigned*)a[4]);
}
)";

// The first kernel lets the second start and then dawdles, so a missing edge between them gives stale rows.
const std::string kCudaSource = kRows + R"(
#if __CUDA_ARCH__ >= 900
#define GRID_CONTROL(what) asm volatile("griddepcontrol." what ";" ::: "memory")
#else
#define GRID_CONTROL(what)
#endif
extern "C" __global__ void scale(const float* x, const float* factors, float* scaled, unsigned* faults) {
  GRID_CONTROL("launch_dependents");
  GRID_CONTROL("wait");
  for (const long long start = clock64(); clock64() - start < 40000;) {}
  scale_row(blockIdx.x, x, factors, scaled, faults);
}
extern "C" __global__ void gather(const float* scaled, const int* index, float* y, long rows, unsigned* faults) {
  GRID_CONTROL("wait");
  gather_row(blockIdx.x, scaled, index, y, rows, faults);
}
)";

}  // namespace

Kernel compile_kernel(const Target& target, const std::string& entry, const std::string& source) {
  static const TemporaryFolder cache;
  const ScopedVariable variable("INGOT_CACHE_DIR", cache.path());
  Reporter silent;
  return {entry, Toolchain(target, {}).compile({&source, 1}, silent).at(0).bytes};
}

Plan toy_plan(const Target& target) {
  const std::string& source = target.backend == Backend::cuda ? kCudaSource : kCpuSource;
  const Expr rows = Expr::symbol("N", 0, 64);
  using Pointer = PointerArgument;
  const Pointer faults{5, Access::write};
  Function function{
      .dimensions = {{"N", 0, 2, 64}},
      .inputs = {{"x", DType::f32, {rows, 4}}, {"index", DType::i32, {rows}}},
      .outputs = {{"y", DType::f32, {rows, 4}}},
      .buffers = {{Space::input, 0, 1024},
                  {Space::input, 1, 256},
                  {Space::output, 0, 1024},
                  {Space::weights, 0, 16},
                  {Space::arena, 256, 1024},
                  {Space::fault, 0, 8}},
      .launches = {{.label = "scale, by \"column\"",
                    .kernel = 0,
                    .arguments = {Pointer{0}, Pointer{3}, Pointer{4, Access::write}, faults},
                    .grid = {rows, 1, 1},
                    .dependent = target.sm >= 90,
                    .origins = {0, 1},
                    .workload = Workload{32 * rows + 16, 4 * rows}},
                   {.label = "gather",
                    .kernel = 1,
                    .arguments = {Pointer{4}, Pointer{1}, Pointer{2, Access::write}, SizeArgument{rows}, faults},
                    .grid = {rows, 1, 1},
                    .dependent = target.sm >= 90,
                    .origins = {2},
                    .after = {0}}},
      .origins = {{"cast", "Cast", "scaler", "Scaler"}, {"mul", "Mul", "scaler", "Scaler", 1}, {"=pick", "Gather"}},
      .faults = {{"Gather '=pick': an index is out of range"}, {"a tensor is misaligned"}},
      .arena_size = 1280};
  return {.requirements = requirements_of(target),
          .precision = "fp32",
          .compiler = "by hand",
          .weights = {{.name = "factors", .size = 16}},
          .weight_data = tensor_of(DType::f32, {4}, {1, 2, 3, 4}).bytes(),
          .kernels = {compile_kernel(target, "scale", source), compile_kernel(target, "gather", source)},
          .functions = {std::move(function)}};
}

ToyCase::ToyCase(int64_t rows, int seed) : x_shape{rows, 4}, index_shape{rows}, y(4 * rows, -1) {
  for (int i = 0; i < 4 * rows; ++i) x.push_back(static_cast<float>(1000 * seed + i));
  for (int n = 0; n < rows; ++n) index.push_back(static_cast<int32_t>((n + 1 + seed) % rows));
  for (int i = 0; i < 4 * rows; ++i) expected.push_back(x[4 * index[i / 4] + i % 4] * static_cast<float>(i % 4 + 1));
}

void ToyCase::bind(Context& context) {
  context.bind_input("x", x.data(), DType::f32, x_shape);
  context.bind_input("index", index.data(), DType::i32, index_shape);
  context.bind_output("y", y.data(), bytes_in(y));
}

Plan counted_toy_plan(const Target& target) {
  Plan plan = toy_plan(target);
  const Expr count = Expr::symbol("#1", 0, 64);
  plan.main().dimensions.push_back({"#1", 0, 2, 64, "the count"});
  plan.main().inputs.push_back({"count", DType::i64, {}});
  plan.main().outputs[0].shape[0] = plan.main().launches[1].grid[0] = count;
  plan.main().buffers.push_back({Space::input, 2, 8});
  plan.main().steps = {{step::Segment{0, 1}}, {step::Read{6, "#1"}}, {step::Segment{1, 1}}};
  return plan;
}

CountedToyCase::CountedToyCase(int64_t rows, int64_t wanted) : ToyCase(rows), count(wanted) {
  y.resize(256, -1);
  expected.resize(4 * count);
  expected.resize(y.size(), -1);
}

void CountedToyCase::bind(Context& context) {
  ToyCase::bind(context);
  context.bind_input("count", &count, DType::i64, {});
}

Engine load_engine(const Plan& plan) {
  const TemporaryFolder folder;
  write_engine(plan, folder.path() / "model.engine");
  return Engine(folder.path() / "model.engine");
}

}  // namespace ingot::test
