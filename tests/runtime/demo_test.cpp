// The installed `sdk` component with the toy model added, used as a package's user would.
#include "base/file.h"
#include "base/npz.h"
#include "runtime/backends.h"
#include "runtime/engine_file.h"
#include "runtime/toy_model.h"
#include "support/errors.h"
#include "support/tensors.h"

namespace ingot::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class Package {
 public:
  explicit Package(const Target& target) {
    const ProcessResult install =
        run_process({INGOT_CMAKE, "--install", INGOT_SDK_BINARY_DIR, "--component", "sdk", "--prefix", work()});
    EXPECT_TRUE(install.succeeded()) << install.errors;
    fs::rename(work() / "lib/ingot/sdk", root());
    write_engine(toy_plan(target), root() / "lib/model.engine");
    write_npz(root() / "share/ingot/examples/sample_inputs.npz",
              {{"x", tensor_of(DType::f32, {1, 4}, {5, 5, 5, 5})}, {"index", Tensor(DType::i32, {1})}});
  }

  const fs::path& work() const { return folder_.path(); }
  fs::path root() const { return work() / "a package"; }

  // From another folder, with an empty environment.
  ProcessResult demo(std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(), root() / "bin/ingot_inference_demo");
    return run_process(arguments, {.inherit_environment = false, .working_folder = work()});
  }

 private:
  TemporaryFolder folder_;
};

class Demo : public OnEachBackend {};
ON_EACH_BACKEND(Demo);

TEST_P(Demo, SavesOutputsAndTimings) {
  const Package package(target());
  const ProcessResult result = package.demo({"--benchmark", "--iterations=7", "--output", "out.npz"});
  ASSERT_TRUE(result.succeeded()) << result.errors;
  EXPECT_THAT(result.output, AllOf(HasSubstr("y: float32 [1,4]"), HasSubstr("p99")));
  const NamedTensors saved = read_npz(package.work() / "out.npz");
  ASSERT_EQ(saved.size(), 2);
  EXPECT_THAT(values_of(saved[0].tensor), ElementsAre(5, 10, 15, 20));
  EXPECT_EQ(saved[1].name, "benchmark_timings_ms");
  EXPECT_EQ(saved[1].tensor.dims(), Dims{7});
}

TEST_P(Demo, SavesTheShapeThatTheDataGave) {
  const Package package(target());
  write_engine(counted_toy_plan(target()), package.work() / "counted.engine");
  write_npz(package.work() / "in.npz", {{"x", tensor_of(DType::f32, {2, 4}, {5, 5, 5, 5, 1, 1, 1, 1})},
                                        {"index", Tensor(DType::i32, {2})},
                                        {"count", tensor_of(DType::i64, {}, {1})}});
  const ProcessResult result =
      package.demo({"--engine=counted.engine", "--input=in.npz", "--output=out.npz", "--benchmark"});
  ASSERT_TRUE(result.succeeded()) << result.errors;
  const Tensor y = read_npz(package.work() / "out.npz")[0].tensor;
  EXPECT_EQ(y.dims(), (Dims{1, 4}));
  EXPECT_THAT(values_of(y), ElementsAre(5, 10, 15, 20));
}

TEST_P(Demo, AppendsProfilesUnderOneHeader) {
  const Package package(target());
  for (int run = 0; run < 2; ++run) EXPECT_THAT(package.demo({"--profile-layers"}).output, HasSubstr("scaler"));
  const std::string rows = R"(0,scale,"scale, by ""column""",scaler,"cast;mul",100,[0-9.]+,[0-9.]+,48,4(,[0-9.]+){4},2
1,gather,gather,,'=pick,100,[0-9.]+,[0-9.]+,,,,,,,2
)";
  const std::string header =
      "index,kernel,label,modules,nodes,iterations,mean_ms,percent,"
      "bytes,flops,roof_ms,roof_percent,peak_gb_per_s,peak_gflop_per_s,format_version\n";
  EXPECT_THAT(std::string(map_file(package.work() / "profile_layers.csv").text()),
              testing::MatchesRegex(header + rows + rows));
}

TEST(DemoCommandLine, KeepsTheLastRunOfAPackagesOwnProfileAsJson) {
  const Package package(parse_target("cpu"));
  const std::string own = "share/ingot/examples/generated/profile_layers";
  for (const std::string& name : {own, own, std::string("other")}) {
    ASSERT_TRUE(package.demo({"--profile-output", name + ".csv"}).succeeded());
  }
  const std::string json(map_file(package.work() / (own + ".json")).text());
  EXPECT_THAT(json, HasSubstr(R"("scale, by \u0022column\u0022", "modules": ["scaler"], "nodes": ["cast", "mul"])"));
  EXPECT_THAT(json, testing::EndsWith("\"roofline\": null}\n]}\n"));
  EXPECT_EQ(json.find("scaler"), json.rfind("scaler"));
  EXPECT_FALSE(exists(package.work() / "other.json"));
}

TEST(DemoCommandLine, ExplainsMistakes) {
  const Package package(parse_target("cpu"));
  const auto error = [&](const std::vector<std::string>& arguments) {
    const ProcessResult result = package.demo(arguments);
    return result.succeeded() ? "(it succeeded)" : result.errors;
  };
  write_npz(package.work() / "names.npz", {{"x", Tensor()}, {"ids", Tensor()}});
  write_npz(package.work() / "types.npz", {{"x", Tensor(DType::f32, {1, 4})}, {"index", Tensor(DType::f32, {1})}});
  EXPECT_EQ(error({"--input", "names.npz"}), "error: names.npz has no array 'index' (it has: x, ids)\n");
  EXPECT_EQ(error({"--input", "types.npz"}),
            "error: can't run types.npz: input 'index' is float32, but this engine takes int32\n");
  EXPECT_THAT(error({"--engine", "names.npz"}), HasSubstr("not an Ingot engine"));
  EXPECT_THAT(error({"--iterations", "0"}), HasSubstr("--iterations takes a number from 1"));
  EXPECT_THAT(error({"--output"}), HasSubstr("--output needs a value"));
  EXPECT_THAT(error({"--fast"}), HasSubstr("unknown argument '--fast'"));
  EXPECT_THAT(error({"--profile-layers", "--profile-output", "."}), HasSubstr("can't write ."));
  EXPECT_THAT(package.demo({"-h"}).output, HasSubstr("Example:"));
  EXPECT_EQ(package.demo({"--verbosity", "error"}).output, "");
}

TEST(DemoCommandLine, SpoilsNoFile) {
  const Package package(parse_target("cpu"));
  const fs::path inputs = package.work() / "in.npz";
  fs::copy(package.root() / "share/ingot/examples/sample_inputs.npz", inputs);
  const std::string before(map_file(inputs).text());
  EXPECT_THAT(package.demo({"--input", "in.npz", "--output", inputs}).errors, HasSubstr("would replace the inputs"));
  EXPECT_THAT(package.demo({"--output", "a package/lib/model.engine"}).errors, HasSubstr("would replace the engine"));
  EXPECT_THAT(package.demo({"--output=p", "--profile-output=./p"}).errors, HasSubstr("would replace the profile"));
  EXPECT_THAT(package.demo({"--profile-output", "in.npz"}).errors, HasSubstr("something other than a profile"));
  EXPECT_THAT(package.demo({"--output", "--benchmark"}).errors, HasSubstr("--output needs a value"));
  EXPECT_EQ(map_file(inputs).text(), before);
}

TEST(DemoCommandLine, DescribesAnEngineThatItCannotRun) {
  const std::optional<cuda::DeviceInfo> device = cuda::find_device();
  const std::string other = device && device->sm == 75 ? "sm80" : "sm75";
  const Package package(parse_target(other));
  const ProcessResult info = package.demo({"--info"});
  EXPECT_TRUE(info.succeeded());
  EXPECT_THAT(info.output, AllOf(HasSubstr(other), HasSubstr("x: float32 [N,4]"), HasSubstr("N = 0..64")));
  EXPECT_THAT(package.demo({}).errors,
              testing::AnyOf(HasSubstr("is for an " + other), HasSubstr("needs an NVIDIA GPU")));
}

TEST(Sdk, TheExampleBuildsAgainstThePackageAlone) {
  const Package package(parse_target("cpu"));
  EXPECT_TRUE(exists(package.root() / "share/ingot/doc/index.html"));
  const fs::path build = package.work() / "build";
  const std::vector<std::vector<std::string>> steps{
      {INGOT_CMAKE, "-G", INGOT_CMAKE_GENERATOR, "-S", package.root() / "share/ingot/examples", "-B", build},
      {INGOT_CMAKE, "--build", build},
      {build / "ingot_inference_demo", "--output", build / "out.npz"}};
  for (const std::vector<std::string>& step : steps) {
    const ProcessResult result = run_process(step, {.merge_errors = true});
    ASSERT_TRUE(result.succeeded()) << result.output;
  }
  EXPECT_THAT(values_of(read_npz(build / "out.npz").at(0).tensor), ElementsAre(5, 10, 15, 20));
}

}  // namespace
}  // namespace ingot::test
