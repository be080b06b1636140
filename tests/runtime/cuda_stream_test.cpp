// Device memory and streams, as an application that uses CUDA itself has them.
#include <dlfcn.h>

#include <deque>

#include "runtime/cuda/resources.h"
#include "runtime/toy_model.h"
#include "support/errors.h"
#include "support/gpu.h"

namespace ingot::test {
namespace {

// For the driver's functions that the runtime has no use for.
template <class... Args>
CUresult call_driver(const char* symbol, Args... arguments) {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(cuda::driver().cuInit), &library);
  return reinterpret_cast<CUresult (*)(Args...)>(dlsym(dlopen(library.dli_fname, RTLD_NOW), symbol))(arguments...);
}

template <class T>
class DeviceArray {
 public:
  DeviceArray(const std::vector<T>& values, size_t misalignment)
      : count_(values.size()),
        memory_(cuda::allocate_device(bytes_in(values) + misalignment, "a test")),
        start_(memory_.get() + misalignment) {
    write(values);
  }

  void* data() const { return reinterpret_cast<void*>(start_); }
  void write(const std::vector<T>& values) const { copy(start_, cuda::address_of(values.data())); }
  std::vector<T> read() const {
    std::vector<T> values(count_);
    copy(cuda::address_of(values.data()), start_);
    return values;
  }

 private:
  void copy(CUdeviceptr to, CUdeviceptr from) const {
    cuda::copy_async(to, from, count_ * sizeof(T), nullptr);
    INGOT_CUDA(cuStreamSynchronize, nullptr);
  }

  size_t count_;
  cuda::Owned<CUdeviceptr> memory_;
  CUdeviceptr start_;
};

struct DeviceCase {
  DeviceCase(int64_t rows, int seed, size_t misalignment = 0)
      : host(rows, seed), x(host.x, misalignment), index(host.index, misalignment), y(host.y, misalignment) {}

  void bind(Context& context) const {
    context.bind_input("x", x.data(), DType::f32, host.x_shape, Memory::device);
    context.bind_input("index", index.data(), DType::i32, host.index_shape, Memory::device);
    context.bind_output("y", y.data(), bytes_in(host.y), Memory::device);
  }

  ToyCase host;
  DeviceArray<float> x;
  DeviceArray<int32_t> index;
  DeviceArray<float> y;
};

class GpuStreams : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_GPU();
    context.emplace(load_engine(toy_plan(parse_target("native"))));
    scope.emplace(cuda::primary_context(0));
    for (auto& stream : streams) stream = cuda::create_stream(CU_STREAM_NON_BLOCKING);
  }

  // Enqueues every case before waiting for any, each on the next of `stream_count` streams.
  void check_in_flight(const std::deque<DeviceCase>& cases, size_t stream_count) {
    for (size_t i = 0; i < cases.size(); ++i) {
      cases[i].bind(*context);
      context->enqueue(streams[i % stream_count].get());
    }
    context->wait();
    for (const DeviceCase& one : cases) EXPECT_EQ(one.y.read(), one.host.expected);
  }

  std::optional<Context> context;
  std::optional<cuda::ContextScope> scope;
  std::array<cuda::Owned<CUstream>, 2> streams;
};

TEST_F(GpuStreams, AReplayReadsTheMemoryAfresh) {
  const DeviceCase device(9, 0);
  device.bind(*context);
  for (int seed = 0; seed < 3; ++seed) {
    const ToyCase next(9, seed);
    device.x.write(next.x);
    device.index.write(next.index);
    context->run();
    EXPECT_EQ(device.y.read(), next.expected);
  }
}

TEST_F(GpuStreams, PointersChangeWhileRunsAreInFlight) {
  std::deque<DeviceCase> cases;
  for (int seed = 0; seed < 20; ++seed) cases.emplace_back(9, seed);
  check_in_flight(cases, 1);
}

TEST_F(GpuStreams, GraphsAreDroppedWhileRunsAreInFlight) {
  std::deque<DeviceCase> cases;
  for (int rows = 1; rows <= 40; ++rows) cases.emplace_back(rows, rows);
  check_in_flight(cases, 1);
}

TEST_F(GpuStreams, RunsOnDifferentStreamsTakeTurnsInTheArena) {
  std::deque<DeviceCase> cases;
  for (int seed = 0; seed < 20; ++seed) cases.emplace_back(9 + seed % 2, seed);
  check_in_flight(cases, 2);
}

TEST_F(GpuStreams, MisalignedTensorsAreStaged) {
  std::deque<DeviceCase> cases;
  for (int seed = 0; seed < 6; ++seed) cases.emplace_back(9, seed, seed % 3 * 4);
  check_in_flight(cases, 1);
}

TEST_F(GpuStreams, ARunJoinsTheCallersCapture) {
  CUstream stream = streams[0].get();
  const DeviceCase before(9, 1);
  before.bind(*context);
  context->run();

  // The misaligned case is the first to need staging, which must not break the capture.
  const std::array<DeviceCase, 2> captured{DeviceCase(9, 2, 4), DeviceCase(9, 3)};
  ASSERT_EQ(call_driver("cuStreamBeginCapture_v2", stream, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
  for (const DeviceCase& one : captured) {
    one.bind(*context);
    context->enqueue(stream);
  }
  CUgraph graph = nullptr;
  ASSERT_EQ(call_driver("cuStreamEndCapture", stream, &graph), CUDA_SUCCESS);
  const cuda::Owned<CUgraph> graph_owner(graph, cuda::driver().cuGraphDestroy);
  EXPECT_EQ(captured[1].y.read(), captured[1].host.y) << "capturing ran something";

  CUgraphExec executable = nullptr;
  INGOT_CUDA(cuGraphInstantiateWithFlags, &executable, graph, 0);
  const cuda::Owned<CUgraphExec> executable_owner(executable, cuda::driver().cuGraphExecDestroy);
  INGOT_CUDA(cuGraphLaunch, executable, stream);
  INGOT_CUDA(cuStreamSynchronize, stream);
  context->wait();
  for (const DeviceCase& one : captured) EXPECT_EQ(one.y.read(), one.host.expected);

  // The context's own graph last saw `before`, and must now follow the binding made during the capture.
  captured[1].y.write(captured[1].host.y);
  context->run();
  EXPECT_EQ(captured[1].y.read(), captured[1].host.expected);
}

TEST_F(GpuStreams, ARunWithHostStepsRefusesACaptureAndLeavesItIntact) {
  CUstream stream = streams[0].get();
  Context stepped(load_engine(counted_toy_plan(parse_target("native"))));
  CountedToyCase toy(5, 3);
  toy.bind(stepped);
  const DeviceArray<int64_t> count({3}, 0);
  stepped.bind_input("count", count.data(), DType::i64, {}, Memory::device);

  ASSERT_EQ(call_driver("cuStreamBeginCapture_v2", stream, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
  EXPECT_ERROR(stepped.enqueue(stream), "can't run on a stream that is being captured");
  CUgraph graph = nullptr;
  ASSERT_EQ(call_driver("cuStreamEndCapture", stream, &graph), CUDA_SUCCESS);
  const cuda::Owned<CUgraph> graph_owner(graph, cuda::driver().cuGraphDestroy);

  stepped.enqueue(stream);
  stepped.wait();
  EXPECT_EQ(toy.y, toy.expected);
}

TEST_F(GpuStreams, TheCallersCudaContextIsLeftAlone) {
  scope.reset();
  ToyCase toy(3);
  toy.bind(*context);
  context->run();
  context.reset();
  CUcontext current = cuda::primary_context(0);
  ASSERT_EQ(call_driver("cuCtxGetCurrent", &current), CUDA_SUCCESS);
  EXPECT_EQ(current, nullptr);
}

TEST_F(GpuStreams, RunningOutOfMemoryIsRecoverable) {
  Plan huge = toy_plan(parse_target("native"));
  huge.main().arena_size = int64_t{1} << 40;
  EXPECT_ERROR(Context{load_engine(huge)}, "out of GPU memory: 1048576.0 MiB are needed for the activations");
  ToyCase toy(3);
  toy.bind(*context);
  context->run();
  EXPECT_EQ(toy.y, toy.expected);
}

}  // namespace
}  // namespace ingot::test
