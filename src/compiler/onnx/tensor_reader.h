#pragma once

#include <map>
#include <string>

#include "base/tensor.h"
#include "compiler/ir/builder.h"
#include "compiler/onnx/model.h"
#include "compiler/onnx/proto.h"

namespace ingot::onnx {

// ONNX's number for float8e4m3fn, which only quantisation's constants and results may have.
constexpr int64_t kFloat8 = 17;

// Reads a model's tensors for one import, and maps each file of external data once.
class TensorReader {
 public:
  explicit TensorReader(Model model) : model_(std::move(model)) {}

  // Raw and external elements are used in place.
  Tensor read(const TensorProto& tensor);
  // A tensor of 8-bit floats becomes f32 values, followed by a rounding to 8 bits that marks them as quantised.
  ir::Value add_constant(const TensorProto& tensor, ir::Builder& builder);
  // Likewise for an initializer of the model's graph, whose elements are then the same memory in all functions.
  ir::Value add_initializer(const TensorProto& tensor, ir::Builder& builder);

 private:
  Tensor read_numbers(const TensorProto& tensor);
  Tensor read_as(const TensorProto& tensor, DType dtype);
  Bytes external_bytes(const TensorProto& tensor, DType dtype);
  const Bytes& external_file(std::string_view location);

  Model model_;
  std::map<std::string, Bytes, std::less<>> external_files_;
  std::map<std::string_view, Tensor> initializers_;
};

// Of any type that ONNX has.
std::optional<std::string_view> element_type_name(int64_t data_type);
// Throws, naming the type, if Ingot lacks it.
DType dtype_of(int64_t data_type);

}  // namespace ingot::onnx
