#include "compiler/onnx/import.h"

#include <gmock/gmock.h>

#include <protozero/pbf_writer.hpp>

#include "base/file.h"
#include "base/format.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/test_support.h"
#include "compiler/onnx/description.h"

namespace ingot::onnx {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::Pair;
using ::testing::StartsWith;

// A protobuf message is its fields one after another, so these compose by `+`. The numbers are those of onnx.proto.
std::string field(int number, const std::string& bytes) {
  std::string encoded;
  protozero::pbf_writer(encoded).add_string(number, bytes);
  return encoded;
}

std::string field(int number, int64_t value) {
  std::string encoded;
  protozero::pbf_writer(encoded).add_int64(number, value);
  return encoded;
}

std::string property(int number, const std::string& key, const std::string& value) {
  return field(number, field(1, key) + field(2, value));
}

// Without its elements.
std::string weight(const Dims& dims) {
  std::string encoded = field(8, "w") + field(2, 1);
  for (const int64_t size : dims) encoded += field(1, size);
  return encoded;
}

std::string external_weight(const std::string& location, const std::string& offset = "0") {
  return weight({2}) + field(14, 1) + property(13, "location", location) + property(13, "offset", offset);
}

const std::string kTwoFloats(make_tensor(DType::f32, {2}, {10, 20}).bytes().text());

// y = op(x, w), with x float32[batch,2].
struct TinyModel {
  std::string op = "Add";
  std::string initializer = weight({2}) + field(9, kTwoFloats);
  std::string metadata;
  int64_t opset = 17;

  std::string bytes() const {
    const std::string shape = field(1, field(2, "batch")) + field(1, field(1, 2));
    const std::string x = field(1, "x") + field(2, field(1, field(1, 1) + field(2, shape)));
    const std::string node =
        field(1, "x") + field(1, "w") + field(2, "y") + field(3, "/node") + field(4, op) + metadata;
    const std::string graph =
        field(1, node) + field(5, initializer) + field(11, x) + field(11, field(1, "w")) + field(12, field(1, "y"));
    return field(7, graph) + field(8, field(2, opset));
  }
};

class Import : public ::testing::Test, public Reporter {
 protected:
  void note(std::string_view message) override { notes_.emplace_back(message); }

  ir::Graph import(const std::string& bytes) {
    write_file(path_, bytes);
    return import_model(Model::open(path_), samples_, "inputs.npz", *this, axes_);
  }
  std::string error_for(const std::string& bytes) {
    return error_of([&] { import(bytes); });
  }
  std::vector<double> run(const TinyModel& model) {
    return elements_of(interpret(import(model.bytes()), samples_)[0].tensor);
  }

  TemporaryFolder root_;
  std::filesystem::path folder_ = root_.path() / "model";
  std::filesystem::path path_ = folder_ / "model.onnx";
  NamedTensors samples_{{"x", make_tensor(DType::f32, {1, 2}, {1, 2})}};
  std::vector<DynamicAxis> axes_;
  std::vector<std::string> notes_;
};

TEST_F(Import, FixesAnOpenAxisWithANote) {
  EXPECT_THAT(run({}), ElementsAre(11, 22));
  EXPECT_THAT(notes_, ElementsAre("'x' is declared as float32[batch,2]; the sample fixes it to [1,2]"));
}

TEST_F(Import, TakesAModelFromBytesAndImportsItManyTimes) {
  const Model model = Model::from_bytes(Bytes::copy_of(TinyModel().bytes()), "the model");
  EXPECT_EQ(model.description().inputs.at(0).type, "float32[batch,2]");
  EXPECT_TRUE(model.files().empty());
  for (int round = 0; round < 2; ++round) {
    const ir::Graph graph = import_model(model, samples_, "inputs.npz", *this);
    EXPECT_THAT(elements_of(interpret(graph, samples_)[0].tensor), ElementsAre(11, 22));
  }
  EXPECT_THAT(error_of([] { Model::from_bytes(Bytes::copy_of("\x3a\x7f"), "the model"); }), HasSubstr("the model: "));
}

TEST_F(Import, NoticesThatAnOpenFileHasChanged) {
  write_file(path_, TinyModel().bytes());
  const Model model = Model::open(path_);
  EXPECT_NO_THROW(model.check_unchanged());
  write_file(path_, TinyModel{.op = "Greater"}.bytes());
  EXPECT_THAT(error_of([&] { model.check_unchanged(); }), HasSubstr("model.onnx has changed since it was opened"));
}

std::string with_ranges(const TinyModel& model, const std::string& lines) {
  return model.bytes() + property(14, std::string(kDynamicAxesKey), lines);
}

std::string dimensions_of(const ir::Graph& graph) {
  return join(graph.dimensions, " ",
              [](const Dimension& d) { return strformat("{}={}..{}..{}", d.name, d.min, d.opt, d.max); });
}

TEST_F(Import, OpensAxesWhateverTheFileCallsThem) {
  axes_ = parse_dynamic_axes("0=1..8:x\n1=1..4..6@N:x");
  const ir::Graph graph =
      import(TinyModel{.op = "Mul", .initializer = weight({}) + field(9, kTwoFloats.substr(4))}.bytes());
  EXPECT_EQ(dimensions_of(graph), "batch=1..1..8 N=1..4..6");
  EXPECT_EQ(to_string(graph[graph.outputs[0].value].shape), "[batch,N]");
  EXPECT_THAT(notes_, ElementsAre());
}

TEST_F(Import, PrefersGivenRangesToStoredOnes) {
  const std::string model = with_ranges({}, "0=1..2..4@B:x\n");
  EXPECT_EQ(dimensions_of(import(model)), "B=1..2..4");
  axes_ = {{.input = "x", .axis = 0, .min = 0, .max = 16}};
  EXPECT_EQ(dimensions_of(import(model)), "B=0..1..16");
}

TEST_F(Import, RefusesRangesThatDoNotFit) {
  const auto error_with = [&](const std::string& lines) { return error_for(with_ranges({}, lines)); };
  EXPECT_EQ(error_with("0=2..8:x"), "'x' axis 0 is 1 in the sample, outside its range 2..8");
  EXPECT_THAT(error_with("0=1..8:z"), HasSubstr("'z', which is not an input of the model (it has: x)"));
  EXPECT_THAT(error_with("2=1..8:x"), HasSubstr("axis 2 of 'x', which has 2 axes"));
  EXPECT_THAT(error_with("0=1..9..8:x"), HasSubstr("MIN <= OPT <= MAX"));
  EXPECT_THAT(error_with("0=1..8:x\n0=1..8:x"), HasSubstr("has two ranges"));
  EXPECT_THAT(error_with("0=1..8@N:x\n1=1..8@N:x"), HasSubstr("share the symbol N, but are 1 and 2 in the sample"));
  EXPECT_THAT(error_with("0=1..8@N:x\n1=1..4@N:x"), HasSubstr("have the ranges 1..8 and 1..4"));
  EXPECT_THAT(error_with("0=1-8:x"), HasSubstr("has '0=1-8:x', which is not AXIS="));
}

TEST_F(Import, DescribesAModelThatItCannotImport) {
  const TinyModel model{.op = "ImageDecoder", .metadata = property(9, "ingot.module_path", "noise")};
  write_file(path_, with_ranges(model, "0=1..2..4@B:x") + field(2, "maker") + field(3, "1.0"));
  const ModelDescription description = Model::open(path_).description();
  EXPECT_EQ(description.producer, "maker 1.0");
  EXPECT_THAT(description.opsets, ElementsAre(Pair("ai.onnx", 17)));
  EXPECT_THAT(description.inputs, ElementsAre(FieldsAre("x", "float32[batch,2]", DType::f32)));
  EXPECT_THAT(description.dynamic_axes, ElementsAre(FieldsAre("x", 0, 1, 2, 4, "B")));
  EXPECT_THAT(description.operator_counts, ElementsAre(Pair("ImageDecoder", 1)));
  EXPECT_EQ(description.weight_bytes, 8);
  ASSERT_EQ(description.unsupported.size(), 1U);
  EXPECT_EQ(description.unsupported[0].origin.module_path, "noise");
}

TEST_F(Import, DeclaresOnlyInputsWithoutAStoredValue) {
  write_file(path_, TinyModel{}.bytes());
  const std::vector<DeclaredInput> inputs = declared_inputs(Model::open(path_));
  ASSERT_EQ(inputs.size(), 1U);
  EXPECT_EQ(inputs[0].name, "x");
  EXPECT_THAT(inputs[0].dims, ElementsAre(-1, 2));
}

TEST_F(Import, ChecksTheSamples) {
  samples_ = {{"a", Tensor()}, {"b", Tensor()}};
  EXPECT_EQ(error_for(TinyModel{}.bytes()), "inputs.npz has no array 'x' (it has: a, b)");
  samples_ = {{"x", Tensor(DType::f64, {1, 2})}};
  EXPECT_EQ(error_for(TinyModel{}.bytes()), "'x' in inputs.npz is float64[1,2], but the model takes float32[batch,2]");
  samples_ = {{"x", Tensor(DType::f32, {1, 3})}};
  EXPECT_EQ(error_for(TinyModel{}.bytes()), "'x' in inputs.npz is float32[1,3], but the model takes float32[batch,2]");
}

TEST_F(Import, RefusesEveryTruncationByName) {
  const std::string whole = TinyModel{}.bytes();
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT(error_for(whole.substr(0, size)), StartsWith(path_.string() + ": ")) << size;
  }
  EXPECT_THAT(error_for(whole.substr(0, whole.size() / 2)), HasSubstr("truncated"));
}

TEST_F(Import, SaysWhatAWrongFileIs) {
  EXPECT_THAT(error_for("PK\x03\x04 and so on"), HasSubstr("it is a zip archive"));
  EXPECT_THAT(error_for("version https://git-lfs.github.com/spec/v1\n"), HasSubstr("Git LFS pointer"));
  EXPECT_THAT(error_for("import torch\n"), HasSubstr("not an ONNX model"));
}

TEST_F(Import, RefusesOpsetsOutsideItsRange) {
  EXPECT_THAT(error_for(TinyModel{.opset = 99}.bytes()), HasSubstr("it uses opset 99, but Ingot reads 1 to"));
  EXPECT_THAT(error_for(TinyModel{.opset = 99}.bytes()), HasSubstr("it uses opset 99"));
}

TEST_F(Import, RefusesAWeightThatIsSmallerThanItsShape) {
  EXPECT_THAT(error_for(TinyModel{.initializer = weight({3}) + field(9, kTwoFloats)}.bytes()),
              HasSubstr("the initializer 'w': float32 [3] takes 12 bytes, but got 8"));
  EXPECT_THAT(error_for(TinyModel{.initializer = weight({int64_t{1} << 50})}.bytes()), HasSubstr("but 0 are stored"));
}

TEST_F(Import, ReadsExternalDataAtItsOffset) {
  write_file(folder_ / "data/weights.bin", "odd" + kTwoFloats);
  EXPECT_THAT(run({.initializer = external_weight("data/weights.bin", "3")}), ElementsAre(11, 22));
  EXPECT_THAT(error_for(TinyModel{.initializer = external_weight("data/weights.bin", "4")}.bytes()),
              HasSubstr("it needs 8 bytes at offset 4 of 'data/weights.bin', which has only 11"));
  EXPECT_THAT(error_for(TinyModel{.initializer = external_weight("data/weights.bin", "-1")}.bytes()),
              HasSubstr("not a count of bytes"));
  EXPECT_THAT(error_for(TinyModel{.initializer = external_weight("absent.bin")}.bytes()),
              AllOf(HasSubstr("the initializer 'w'"), HasSubstr("absent.bin")));
}

TEST_F(Import, KeepsExternalDataInsideTheModelsFolder) {
  const std::filesystem::path outside = root_.path() / "outside.bin";
  write_file(outside, kTwoFloats);
  std::filesystem::create_directory(folder_);
  std::filesystem::create_symlink(outside, folder_ / "link.bin");
  for (const std::string& location : {std::string("../outside.bin"), outside.string(), std::string("link.bin")}) {
    EXPECT_THAT(error_for(TinyModel{.initializer = external_weight(location)}.bytes()),
                HasSubstr("lies outside the model's folder"));
  }
}

TEST_F(Import, FollowsLinksIntoTheFolderThatHoldsTheModelItself) {
  write_file(root_.path() / "store/a", TinyModel{.initializer = external_weight("weights.bin")}.bytes());
  write_file(root_.path() / "store/b", kTwoFloats);
  std::filesystem::create_directory(folder_);
  std::filesystem::create_symlink("../store/a", path_);
  std::filesystem::create_symlink("../store/b", folder_ / "weights.bin");
  const ir::Graph graph = import_model(Model::open(path_), samples_, "inputs.npz", *this);
  EXPECT_THAT(elements_of(interpret(graph, samples_)[0].tensor), ElementsAre(11, 22));
}

TEST_F(Import, TakesTheModuleFromIngotsMetadataBeforeTorchs) {
  const std::string torch = property(9, "pkg.torch.onnx.name_scopes", "['', 'layer1', 'layer1.fc', 'add_3']") +
                            property(9, "pkg.torch.onnx.class_hierarchy", "['Net', 'Block', 'Linear', 'aten.add']");
  const std::string own = property(9, "ingot.module_path", "head") + property(9, "ingot.module_class", "Head") +
                          property(9, "ingot.call_index", "2");
  const auto origin_with = [&](const std::string& metadata) {
    const ir::Graph graph = import(TinyModel{.metadata = metadata}.bytes());
    return graph.origins.at(graph[graph.outputs[0].value].origins.at(0));
  };
  EXPECT_THAT(origin_with(torch), ::testing::FieldsAre("/node", "Add", "layer1.fc", "Linear", 0, "", ::testing::_));
  EXPECT_THAT(origin_with(torch + own), ::testing::FieldsAre("/node", "Add", "head", "Head", 2, "", ::testing::_));
}

TEST_F(Import, NamesTheNodeItsModuleAndItsInputs) {
  const TinyModel model{.op = "Gemm", .metadata = property(9, "ingot.module_path", "head")};
  EXPECT_EQ(error_for(model.bytes()),
            "Gemm '/node' (torch module head): 'w' should have rank 2, but has rank 1; "
            "its inputs are 'x' float32[1,2], 'w' float32[2]");
}

}  // namespace
}  // namespace ingot::onnx
