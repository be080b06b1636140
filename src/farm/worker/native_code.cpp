#include "farm/worker/native_code.h"

#include "base/error.h"
#include "compiler/api/model.h"
#include "farm/protocol.h"

namespace ingot::farm {

void refuse_native_code(const std::filesystem::path& model) {
  if (!onnx::Model::open(model).description().has_kernels) return;
  fail("{} carries kernels of its own, which are native code; sending it takes a key with the scope '{}'",
       model.filename().string(), scope::kPlugins);
}

}  // namespace ingot::farm
