// Runs an ONNX file in onnxruntime, for a reference that is independent of Ingot.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/calls.h"
#include "base/file.h"
#include "driver/inputs/samples.h"

namespace ingot {

// onnxruntime runs in the Python that `prepare` uses. The outputs are kept on disk until they are asked for.
class PeerOutputs {
 public:
  // Throws only what `samples` does. If onnxruntime is absent or fails, `problem` says so.
  // It treats state as LoadedPlan does, and takes from `ranges` which of its axes grow.
  PeerOutputs(const onnx::Model& model, const std::vector<onnx::DynamicAxis>& ranges, const SampleSource& samples,
              Reporter& reporter);

  // Empty if it ran every sample.
  const std::string& problem() const { return problem_; }
  // "onnxruntime 1.22.0"
  const std::string& source() const { return source_; }
  // Nothing if it didn't run that sample.
  std::optional<NamedTensors> of(size_t sample) const;

 private:
  TemporaryFolder folder_;
  std::vector<std::string> functions_;    // The model's, if it has several.
  std::vector<std::vector<Call>> calls_;  // Each sample's, without their tensors.
  std::vector<std::string> names_;
  std::string source_;
  std::string problem_;
};

// Returns the note for when Ingot's own fp32 is the reference, because onnxruntime had this problem.
std::string own_reference_note(const std::string& problem);

}  // namespace ingot
