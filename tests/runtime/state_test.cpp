// A plan of two functions that share state and weights.
#include "runtime/state.h"

#include "runtime/backends.h"
#include "runtime/load_program.h"
#include "runtime/toy_model.h"
#include "support/errors.h"
#include "support/tensors.h"

namespace ingot::test {
namespace {

using testing::ElementsAre;

const std::string kCpuSource = R"(
extern "C" void add(const long* a, long first, long end) {
  for (long i = first; i < end; ++i) ((float*)a[2])[i] = ((float*)a[0])[i] + ((float*)a[1])[i];
})";

const std::string kCudaSource = R"(
extern "C" __global__ void add(const float* a, const float* b, float* sum) {
  sum[blockIdx.x] = a[blockIdx.x] + b[blockIdx.x];
})";

Launch add(int a, int b, PointerArgument sum, std::vector<int> after = {}) {
  return {.arguments = {PointerArgument{a}, PointerArgument{b}, sum}, .grid = {4, 1, 1}, .after = std::move(after)};
}

// The state `total` starts as the weights 1, 2, 3, 4. `step` adds x to it, and gives the new total plus x. `peek` gives
// the total plus x, and beside that the total plus the weights.
Plan accumulator(const Target& target) {
  const Port x{"x", DType::f32, {4}};
  const Buffer input{Space::input, 0, 16};
  const Buffer total{Space::state, 256, 16};
  const Function step{.name = "step",
                      .inputs = {x},
                      .outputs = {{"y", DType::f32, {4}}},
                      .buffers = {input, total, {Space::output, 0, 16}},
                      .launches = {add(0, 1, {1, Access::read_write}), add(0, 1, {2, Access::write}, {0})}};
  const Function peek{.name = "peek",
                      .inputs = {x},
                      .outputs = {{"y", DType::f32, {8}}},
                      .buffers = {input,
                                  total,
                                  {Space::weights, 0, 16},
                                  {Space::output, 0, 32},
                                  {Space::output, 0, 16, Inside{3, 0, 0}},
                                  {Space::output, 0, 16, Inside{3, 16, 1}}},
                      .launches = {add(0, 1, {4, Access::write}), add(2, 1, {5, Access::write})}};
  Plan plan{.requirements = requirements_of(target),
            .weights = {{.name = "start", .size = 16}},
            .weight_data = tensor_of(DType::f32, {4}, {1, 2, 3, 4}).bytes(),
            .state = {{"position", DType::i64, {}}, {"total", DType::f32, {4}, 256, 0}},
            .kernels = {compile_kernel(target, "add", target.backend == Backend::cuda ? kCudaSource : kCpuSource)},
            .functions = {step, peek}};
  verify(plan);
  return plan;
}

// Calls one function with tens.
struct Caller {
  Caller(const Program& program, size_t function)
      : bindings(program.plan(), function), executor(program.make_executor(function)) {
    bindings.bind_input("x", x.data(), DType::f32, Dims{4}, false);
    y.resize(bindings.output_dims("y")[0]);
    bindings.bind_output("y", y.data(), bytes_in(y), false);
  }

  const std::vector<float>& operator()(State& state) {
    bindings.bind_state(state);
    bindings.check_complete();
    executor->enqueue(bindings, std::nullopt);
    executor->wait();
    return y;
  }

  std::vector<float> x = std::vector<float>(4, 10);
  std::vector<float> y;
  Bindings bindings;
  std::unique_ptr<Executor> executor;
};

class Stateful : public OnEachBackend {};
ON_EACH_BACKEND(Stateful);

TEST_P(Stateful, FunctionsShareTheStateThatIsBound) {
  const std::unique_ptr<Program> program = load_program(accumulator(target()));
  Caller step(*program, 0);
  Caller peek(*program, 1);
  State state(*program);
  EXPECT_THAT(step(state), ElementsAre(21, 22, 23, 24));
  State fork = state.clone();
  EXPECT_THAT(step(state), ElementsAre(31, 32, 33, 34));
  EXPECT_THAT(peek(state), ElementsAre(31, 32, 33, 34, 22, 24, 26, 28));
  EXPECT_THAT(peek(fork), ElementsAre(21, 22, 23, 24, 12, 14, 16, 18));

  fork.write("total", tensor_of(DType::f32, {4}, {0, 0, 0, -10}));
  fork.write("position", tensor_of(DType::i64, {}, {7}));
  EXPECT_THAT(step(fork), ElementsAre(20, 20, 20, 10));
  fork.reset();
  EXPECT_THAT(values_of(fork.read("total")), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(values_of(fork.read("position")), ElementsAre(0));
  EXPECT_THAT(values_of(state.read("total")), ElementsAre(21, 22, 23, 24));
}

TEST_P(Stateful, TimingAndProfilingLeaveAContextsStateAsItWas) {
  Context context(load_engine(accumulator(target())));
  const std::vector<float> x(4, 10);
  std::vector<float> y(4);
  context.bind_input("x", x.data(), DType::f32, {4});
  context.bind_output("y", y.data(), bytes_in(y));
  context.run();
  context.benchmark(3, 1);
  context.profile(2);
  context.run();
  EXPECT_THAT(y, ElementsAre(31, 32, 33, 34));
}

TEST_P(Stateful, MisuseIsNamed) {
  const std::unique_ptr<Program> program = load_program(accumulator(target()));
  const std::unique_ptr<Program> other = load_program(accumulator(target()));
  Caller step(*program, 0);
  State state(*other);
  EXPECT_ERROR(step.bindings.check_complete(), "this engine has state, but none is bound");
  EXPECT_ERROR(step(state), "this state belongs to another engine");
  EXPECT_ERROR(state.read("sum"), "no state 'sum' (it has: position, total)");
  EXPECT_ERROR(state.write("total", Tensor(DType::f32, {5})), "is float32 [4], but the value is float32 [5]");
}

}  // namespace
}  // namespace ingot::test
