#include <cstdlib>
#include <cstring>
#include <thread>

#include "base/file.h"
#include "ingot/c_api.h"
#include "runtime/allocations.h"
#include "runtime/backends.h"
#include "runtime/engine_file.h"
#include "runtime/run_plan.h"
#include "runtime/toy_model.h"
#include "support/errors.h"
#include "support/tensors.h"

extern "C" ingot_status run_toy_from_c(const char* path, const float* x, const int32_t* index, int64_t rows, float* y);

namespace {
thread_local size_t allocations = 0;
}

// The runtime library's allocations come here too.
__attribute__((visibility("default"))) void* operator new(size_t size) {
  ++allocations;
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
__attribute__((visibility("default"))) void operator delete(void* memory) noexcept { std::free(memory); }
__attribute__((visibility("default"))) void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace ingot::test {

size_t allocation_count() { return allocations; }

namespace {

using testing::Each;
using testing::ElementsAre;
using testing::Gt;
using testing::HasSubstr;

class Api : public OnEachBackend {
 protected:
  static Engine toy_engine() { return load_engine(toy_plan(target())); }
};
ON_EACH_BACKEND(Api);

TEST_P(Api, DescribesTheEngine) {
  const Engine engine = toy_engine();
  EXPECT_EQ(engine.uses_gpu(), on_gpu());
  ASSERT_EQ(engine.input_count(), 2);
  EXPECT_EQ(engine.input(1).dtype, DType::i32);
  EXPECT_THAT(engine.output(0).shape, ElementsAre(-1, 4));
  EXPECT_THAT(engine.output(0).min_shape, ElementsAre(0, 4));
  EXPECT_THAT(engine.output(0).max_shape, ElementsAre(64, 4));
  EXPECT_THAT(engine.launch(0).modules, ElementsAre("scaler"));
  EXPECT_THAT(engine.launch(0).nodes, ElementsAre("cast", "mul"));
  EXPECT_ERROR(engine.output(1), "there is no output 1: this engine has 1");
}

// There are more sizes than a context keeps graphs for, and the second pass meets both kept and dropped ones.
TEST_P(Api, OneContextServesEverySize) {
  Context context(toy_engine());
  for (int step = -64; step <= 64; ++step) {
    ToyCase toy(64 - std::abs(step), step + 64);
    toy.bind(context);
    context.run();
    EXPECT_EQ(context.output_shape("y"), toy.x_shape);
    ASSERT_EQ(toy.y, toy.expected) << step;
  }
}

TEST_P(Api, NamesWhatIsWrongWithABinding) {
  Context context(toy_engine());
  ToyCase toy(3);
  EXPECT_ERROR(context.run(), "input 'x' is not bound");
  EXPECT_ERROR(context.bind_input("z", toy.x.data(), DType::f32, {3, 4}), "no input 'z' (it has: x, index)");
  EXPECT_ERROR(context.bind_input("x", toy.x.data(), DType::f64, {3, 4}),
               "'x' is float64, but this engine takes float32");
  EXPECT_ERROR(context.bind_input("x", toy.x.data(), DType::f32, {12}), "has shape [12], but this engine takes [N,4]");
  EXPECT_ERROR(context.bind_input("x", toy.x.data(), DType::f32, {65, 4}),
               "'x' axis 0 is 65, but this engine takes 0..64");
  EXPECT_ERROR(context.bind_input("x", nullptr, DType::f32, {3, 4}), "input 'x' is a null pointer");
  toy.bind(context);
  context.bind_input("index", toy.index.data(), DType::i32, {2});
  EXPECT_ERROR(context.run(), "'index' axis 0 is 2, but 'x' axis 0 is 3");
  toy.bind(context);
  context.bind_output("y", toy.y.data(), 47);
  EXPECT_ERROR(context.run(), "takes 48 bytes, but its memory has 47");
  context.bind_output("y", toy.x.data(), 48);
  EXPECT_ERROR(context.run(), "output 'y' overlaps input 'x'");
  toy.bind(context);
  context.run();
  EXPECT_EQ(toy.y, toy.expected);
}

TEST_P(Api, RefusesHostMemoryBoundAsDeviceMemory) {
  Context context(toy_engine());
  ToyCase toy(3);
  toy.bind(context);
  const auto run_with_wrong_memory = [&] {
    context.bind_input("x", toy.x.data(), DType::f32, toy.x_shape, Memory::device);
    context.run();
  };
  EXPECT_ERROR(run_with_wrong_memory(), on_gpu() ? "CUDA didn't allocate it" : "this engine runs on the CPU");
}

TEST_P(Api, AFaultIsReportedOnceAtTheWait) {
  Context context(toy_engine());
  ToyCase bad(3);
  bad.index[1] = 3;
  bad.bind(context);
  context.enqueue(nullptr);
  EXPECT_ERROR(context.wait(), "Gather '=pick': an index is out of range");
  ToyCase good(3);
  good.bind(context);
  context.run();
  EXPECT_EQ(good.y, good.expected);
}

TEST_P(Api, ADeferredFaultThatNobodyWaitsForFailsALaterCall) {
  Plan plan = toy_plan(target());
  plan.main().faults[0].deferred = true;
  Context context(load_engine(plan));
  ToyCase bad(3);
  bad.index[1] = 3;
  bad.bind(context);
  context.enqueue(nullptr);
  ToyCase good(3);
  good.bind(context);
  // A copy of outputs to pageable memory has ended when `enqueue` returns, and so has the run.
  EXPECT_ERROR(context.enqueue(nullptr), "an earlier run failed: Gather '=pick'");
  context.run();
  EXPECT_EQ(good.y, good.expected);
}

TEST_P(Api, TakesMisalignedHostMemory) {
  Context context(toy_engine());
  ToyCase toy(5);
  toy.bind(context);
  std::vector<char> x(bytes_in(toy.x) + 1);
  std::vector<char> y(x.size());
  std::memcpy(&x[1], toy.x.data(), bytes_in(toy.x));
  context.bind_input("x", &x[1], DType::f32, toy.x_shape);
  context.bind_output("y", &y[1], bytes_in(toy.y));
  context.run();
  std::memcpy(toy.y.data(), &y[1], bytes_in(toy.y));
  EXPECT_EQ(toy.y, toy.expected);
}

TEST_P(Api, ASteadyRunAllocatesNothing) {
  Context context(toy_engine());
  std::array cases{ToyCase(3), ToyCase(40)};
  const auto run_both = [&] {
    for (ToyCase& toy : cases) {
      toy.bind(context);
      context.run();
    }
  };
  run_both();
  size_t before = allocations;
  run_both();
  EXPECT_EQ(allocations, before);
  before = allocations;
  context.profile(1);
  EXPECT_GT(allocations, before) << "the library's allocations aren't being counted";
}

TEST_P(Api, ThreadsShareAnEngine) {
  const Engine engine = toy_engine();
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&engine, thread] {
      Context context(engine);
      for (int round = 0; round < 50; ++round) {
        ToyCase toy(60 + round % 3, 50 * thread + round);
        toy.bind(context);
        context.run();
        ASSERT_EQ(toy.y, toy.expected);
      }
    });
  }
}

TEST_P(Api, MeasuringLeavesTheOutputsRight) {
  Context context(toy_engine());
  ToyCase timed(7, 1);
  timed.bind(context);
  EXPECT_THAT(context.benchmark(600), testing::AllOf(testing::SizeIs(600), Each(Gt(0))));
  EXPECT_EQ(timed.y, timed.expected);
  ToyCase profiled(7, 2);
  profiled.bind(context);
  EXPECT_THAT(context.profile(30), ElementsAre(Gt(0), Gt(0)));
  EXPECT_EQ(profiled.y, profiled.expected);
  EXPECT_ERROR(context.benchmark(0), "at least 1 iteration");
}

TEST_P(Api, RunPlanGoesFromTensorsToTensors) {
  const Plan plan = toy_plan(target());
  NamedTensors inputs{{"extra", Tensor()}, {"x", tensor_of(DType::f32, {2, 4}, {1, 1, 1, 1, 2, 2, 2, 2})}};
  EXPECT_ERROR(run_plan(plan, inputs), "no array for input 'index' (there is: extra, x)");
  inputs.push_back({"index", tensor_of(DType::i32, {2}, {1, 0})});
  EXPECT_THAT(values_of(run_plan(plan, inputs).at(0).tensor), ElementsAre(2, 4, 6, 8, 1, 2, 3, 4));
}

TEST_P(Api, WorksFromC) {
  const TemporaryFolder folder;
  const std::string path = folder.path() / "model.engine";
  ToyCase toy(4);
  const auto run = [&] { return run_toy_from_c(path.c_str(), toy.x.data(), toy.index.data(), 4, toy.y.data()); };
  EXPECT_EQ(run(), INGOT_ERROR);
  EXPECT_THAT(ingot_last_error(), HasSubstr("model.engine: No such file"));
  write_engine(toy_plan(target()), path);
  ASSERT_EQ(run(), INGOT_OK) << ingot_last_error();
  EXPECT_EQ(toy.y, toy.expected);

  ingot_engine* engine = nullptr;
  ASSERT_EQ(ingot_engine_load(path.c_str(), 0, &engine), INGOT_OK);
  EXPECT_EQ(ingot_engine_uses_gpu(engine), on_gpu());
  EXPECT_STREQ(ingot_engine_input(engine, 1)->name, "index");
  EXPECT_EQ(ingot_engine_output(engine, 0)->max_shape[0], 64);
  EXPECT_EQ(ingot_engine_output(engine, 1), nullptr);
  ingot_engine_free(engine);
  EXPECT_EQ(ingot_context_run(nullptr), INGOT_ERROR);
  EXPECT_STREQ(ingot_last_error(), "the argument 'context' is null");
}

}  // namespace
}  // namespace ingot::test
