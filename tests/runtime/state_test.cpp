// A plan of two functions that share state and weights.
#include "runtime/state.h"

#include "base/file.h"
#include "ingot/c_api.h"
#include "runtime/allocations.h"
#include "runtime/backends.h"
#include "runtime/cuda/resources.h"
#include "runtime/engine_file.h"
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
  explicit Caller(Context made) : context(std::move(made)) {
    context.bind_input("x", x.data(), DType::f32, {4});
    y.resize(context.output_shape("y")[0]);
    context.bind_output("y", y.data(), bytes_in(y));
  }

  const std::vector<float>& operator()() {
    context.run();
    return y;
  }

  std::vector<float> x = std::vector<float>(4, 10);
  std::vector<float> y;
  Context context;
};

std::vector<float> total_of(const State& state) {
  std::vector<float> total(4);
  state.read("total", total.data(), bytes_in(total));
  return total;
}

class Stateful : public OnEachBackend {
 protected:
  static Engine new_engine() { return load_engine(accumulator(target())); }
};
ON_EACH_BACKEND(Stateful);

TEST_P(Stateful, AnEngineListsItsFunctionsAndItsState) {
  const Engine engine = new_engine();
  ASSERT_EQ(engine.function_count(), 2);
  EXPECT_EQ(engine.function(0).name, "step");
  EXPECT_THAT(engine.output(0).shape, ElementsAre(4));
  EXPECT_THAT(engine.function("peek").outputs.at(0).shape, ElementsAre(8));
  EXPECT_EQ(engine.function("peek").launches.size(), 2);
  ASSERT_EQ(engine.state_count(), 2);
  EXPECT_EQ(engine.state(0).dtype, DType::i64);
  EXPECT_THAT(engine.state(1).shape, ElementsAre(4));
  EXPECT_EQ(engine.state_bytes(), 272);
}

TEST_P(Stateful, FunctionsShareTheStateThatIsBound) {
  const Engine engine = new_engine();
  Caller step{Context(engine)};
  State& state = step.context.state();
  Caller peek(Context(engine, "peek", state));
  EXPECT_THAT(step(), ElementsAre(21, 22, 23, 24));
  State fork = state.clone();
  EXPECT_THAT(step(), ElementsAre(31, 32, 33, 34));
  EXPECT_THAT(peek(), ElementsAre(31, 32, 33, 34, 22, 24, 26, 28));
  EXPECT_THAT(Caller(Context(engine, "peek"))(), ElementsAre(11, 12, 13, 14, 2, 4, 6, 8));
  peek.context.bind_state(fork);
  EXPECT_THAT(peek(), ElementsAre(21, 22, 23, 24, 12, 14, 16, 18));

  const std::vector<float> total{0, 0, 0, -10};
  int64_t position = 7;
  fork.write("total", total.data(), DType::f32, {4});
  fork.write("position", &position, DType::i64, {});
  EXPECT_THAT(Caller(Context(engine, "step", fork))(), ElementsAre(20, 20, 20, 10));
  fork.reset();
  fork.read("position", &position, sizeof position);
  EXPECT_EQ(position, 0);
  EXPECT_THAT(total_of(fork), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(total_of(state), ElementsAre(21, 22, 23, 24));

  state = fork.clone();
  EXPECT_THAT(step(), ElementsAre(21, 22, 23, 24));
}

TEST_P(Stateful, AStateCanLieInTheCallersMemory) {
  const Engine engine = new_engine();
  const std::unique_ptr<Program> allocator = load_program(accumulator(target()));
  const Allocation memory = allocator->allocate(512, "a test");
  auto* const bytes = static_cast<std::byte*>(memory.get());
  EXPECT_ERROR(State(engine, bytes, 271), "takes 272 bytes, but its memory has 271");
  EXPECT_ERROR(State(engine, bytes + 16, 400), "aligned to 256 bytes");
  State state(engine, bytes, 272);
  Caller(Context(engine, "step", state))();
  std::vector<float> total(4);
  allocator->copy(total.data(), bytes + 256, bytes_in(total));
  EXPECT_THAT(total, ElementsAre(11, 12, 13, 14));

  const Memory kind = on_gpu() ? Memory::device : Memory::host;
  state.read("total", bytes + 400, 16, kind);
  state.reset();
  state.write("total", bytes + 400, DType::f32, {4}, kind);
  EXPECT_EQ(total_of(state), total);
}

TEST_P(Stateful, TimingAndProfilingStartEveryRunFromTheStateAndLeaveIt) {
  Caller step{Context(new_engine())};
  step();
  step.context.benchmark(3, 1);
  EXPECT_THAT(step.y, ElementsAre(31, 32, 33, 34));
  step.context.profile(2);
  EXPECT_THAT(step.y, ElementsAre(31, 32, 33, 34));
  EXPECT_THAT(total_of(step.context.state()), ElementsAre(11, 12, 13, 14));
}

TEST_P(Stateful, TenThousandStepsAllocateNothing) {
  const Engine engine = new_engine();
  Caller step{Context(engine)};
  Caller peek(Context(engine, "peek", step.context.state()));
  step();
  peek();
  const size_t before = allocation_count();
  for (int round = 0; round < 10000; ++round) {
    step();
    peek();
  }
  EXPECT_EQ(allocation_count(), before);
  EXPECT_THAT(total_of(step.context.state()), ElementsAre(100011, 100012, 100013, 100014));
}

// The tensors are on the device, so nothing waits for a run but the next use of the state.
TEST(StatefulGpu, RunsOnDifferentStreamsKeepTheirOrder) {
  SKIP_WITHOUT_GPU();
  const Plan plan = accumulator(parse_target("native"));
  const Engine engine = load_engine(plan);
  const cuda::ContextScope scope(cuda::primary_context(0));
  const std::unique_ptr<Program> allocator = load_program(plan);
  const Allocation memory = allocator->allocate(1024, "a test");
  auto* const floats = static_cast<float*>(memory.get());
  const std::vector<float> ones(4, 1);
  allocator->copy(floats, ones.data(), bytes_in(ones));

  State state(engine);
  std::vector<cuda::Owned<CUstream>> streams;
  std::vector<Context> contexts;
  for (size_t index = 1; index <= 4; ++index) {
    streams.push_back(cuda::create_stream(CU_STREAM_NON_BLOCKING));
    Context& context = contexts.emplace_back(engine, "step", state);
    context.bind_input("x", floats, DType::f32, {4}, Memory::device);
    context.bind_output("y", floats + 16 * index, 16, Memory::device);
  }
  // The first stream is held up, so the others would overtake it.
  const cuda::Owned<CUdeviceptr> ballast = cuda::allocate_device(size_t{1} << 28, "a test");
  for (int round = 0; round < 50; ++round) {
    cuda::zero_async(ballast.get(), size_t{1} << 28, streams[0].get());
    for (size_t index = 0; index < contexts.size(); ++index) contexts[index].enqueue(streams[index].get());
  }
  EXPECT_THAT(total_of(state), ElementsAre(201, 202, 203, 204));
  for (size_t index = 1; index <= 4; ++index) {
    float last = 0;
    allocator->copy(&last, floats + 16 * index, sizeof last);
    EXPECT_EQ(last, 198 + index);
  }
}

TEST_P(Stateful, MisuseIsNamed) {
  const Engine engine = new_engine();
  State state(new_engine());
  std::vector<float> values(5);
  EXPECT_ERROR(Context(engine, "stop"), "no function 'stop' (it has: step, peek)");
  EXPECT_ERROR(Context(engine, "step", state), "this state belongs to another engine");
  EXPECT_ERROR(Context(engine).bind_state(state), "this state belongs to another engine");
  EXPECT_ERROR(Context(engine, "peek").output_shape("z"), "the function 'peek' has no output 'z'");
  EXPECT_ERROR(state.read("sum", values.data(), 20), "no state 'sum' (it has: position, total)");
  EXPECT_ERROR(state.read("total", values.data(), 15), "takes 16 bytes, but the memory for it has 15");
  EXPECT_ERROR(state.read("total", nullptr, 16), "is a null pointer");
  EXPECT_ERROR(state.write("total", values.data(), DType::f32, {5}), "is float32 [4], but the value is float32 [5]");
  EXPECT_ERROR(state.write("total", values.data(), DType::f32, {4}, Memory::device),
               on_gpu() ? "CUDA didn't allocate it" : "this engine runs on the CPU");
  const Plan plan = accumulator(target());
  EXPECT_ERROR(Bindings(plan).check_complete(), "this engine has state, but none is bound");
}

TEST_P(Stateful, WorksFromC) {
  const TemporaryFolder folder;
  const std::string path = folder.path() / "model.engine";
  write_engine(accumulator(target()), path);
  ingot_engine* engine = nullptr;
  ASSERT_EQ(ingot_engine_load(path.c_str(), 0, &engine), INGOT_OK);
  ASSERT_EQ(ingot_engine_function_count(engine), 2);
  EXPECT_STREQ(ingot_engine_function(engine, 1)->name, "peek");
  EXPECT_EQ(ingot_engine_function(engine, 1)->outputs[0]->shape[0], 8);
  EXPECT_STREQ(ingot_engine_state(engine, 1)->name, "total");
  EXPECT_EQ(ingot_engine_state(engine, 2), nullptr);

  const int64_t shape[] = {4};
  std::vector<float> x{5, 6, 7, 8};
  std::vector<float> y(4);
  ingot_state* state = nullptr;
  ingot_state* copy = nullptr;
  ingot_context* context = nullptr;
  const bool failed = ingot_state_create(engine, nullptr, 0, &state) ||
                      ingot_state_write(state, "total", x.data(), INGOT_FLOAT32, shape, 1, INGOT_HOST) ||
                      ingot_state_clone(state, &copy) || ingot_state_reset(state) ||
                      ingot_context_create_for(engine, "step", state, &context) ||
                      ingot_context_bind_state(context, copy) ||
                      ingot_context_bind_input(context, "x", x.data(), INGOT_FLOAT32, shape, 1, INGOT_HOST) ||
                      ingot_context_bind_output(context, "y", y.data(), 16, INGOT_HOST) || ingot_context_run(context) ||
                      ingot_state_read(state, "total", x.data(), 16, INGOT_HOST);
  EXPECT_FALSE(failed) << ingot_last_error();
  EXPECT_THAT(y, ElementsAre(15, 18, 21, 24));
  EXPECT_THAT(x, ElementsAre(1, 2, 3, 4));
  ingot_engine_free(engine);
  ingot_state_free(state);
  ingot_state_free(copy);
  ingot_context_free(context);
}

}  // namespace
}  // namespace ingot::test
