#include "package/verify/peer_outputs.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/npz.h"
#include "io/python.h"
#include "package/reference.h"

namespace ingot {

PeerOutputs::PeerOutputs(const std::filesystem::path& onnx, const SampleSource& samples, Reporter& reporter) {
  size_t count = 0;
  samples([&](const Sample& sample) { write_npz(folder_.path() / strformat("{}.in.npz", count++), sample.inputs); });
  try {
    auto result = run_python("ingot._prepare.peer", {absolute(onnx), folder_.path(), std::to_string(count)}, reporter);
    names_ = nlohmann::json::parse(result["outputs"]).get<std::vector<std::string>>();
    source_ = strformat("{}{}", kPeerSource, result["version"]);
    problem_ = result["problem"];
  } catch (const Error& error) {
    problem_ = error.what();
  }
}

std::optional<NamedTensors> PeerOutputs::of(size_t sample) const {
  const std::filesystem::path file = folder_.path() / strformat("{}.out.npz", sample);
  if (source_.empty() || !exists(file)) return std::nullopt;
  NamedTensors outputs = read_npz(file);
  INGOT_CHECK(outputs.size() == names_.size());
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i].name = names_[i];
  return outputs;
}

std::string own_reference_note(const std::string& problem) {
  return strformat("the reference is Ingot{}, which is not an independent check, since {}", kOwnSource, problem);
}

}  // namespace ingot
