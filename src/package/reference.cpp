#include "package/reference.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/calls.h"
#include "base/error.h"
#include "base/npz.h"
#include "base/version.h"

namespace ingot {
namespace {

// A reference of one call keeps the first version, which older releases read too.
constexpr int64_t kVersionOfOneCall = 1;
constexpr int64_t kVersionOfCalls = 2;

constexpr const char* kTimings = "benchmark_timings_ms";
constexpr const char* kVersion = "ingot.format_version";
constexpr const char* kSource = "ingot.source";
constexpr const char* kBenchmarkDevice = "ingot.benchmark_device";
constexpr const char* kInputsHash = "ingot.inputs_hash";
constexpr std::string_view kInputPrefix = "ingot.input.";
constexpr std::string_view kReservedPrefix = "ingot.";

// Text is stored as a uint8 array of UTF-8, which every NPZ reader takes.
Tensor text_tensor(std::string_view text) {
  return {DType::u8, {static_cast<int64_t>(text.size())}, Bytes::copy_of(text)};
}

}  // namespace

Results split_results(const NamedTensors& arrays, std::string_view label) {
  Results results;
  for (const NamedTensor& array : arrays) {
    if (array.name != kTimings) {
      results.outputs.push_back(array);
      continue;
    }
    for (int64_t i = 0; i < array.tensor.count(); ++i) results.timings_ms.push_back(array.tensor.double_at(i));
  }
  for (const double time : results.timings_ms) {
    if (!std::isfinite(time) || time < 0) fail("'{}' of {} holds {}, which is not a time", kTimings, label, time);
  }
  return results;
}

void write_reference(const std::filesystem::path& path, const Reference& reference) {
  INGOT_CHECK(reference.inputs.has_value());
  NamedTensors arrays = reference.results.outputs;
  if (const std::vector<double>& times = reference.results.timings_ms; !times.empty()) {
    arrays.push_back({kTimings, Tensor::from_doubles(DType::f64, {std::ssize(times)}, times)});
    arrays.push_back({kBenchmarkDevice, text_tensor(reference.benchmark_device)});
  }
  const int64_t version = find_tensor(arrays, kCallsKey) != nullptr ? kVersionOfCalls : kVersionOfOneCall;
  arrays.push_back({kVersion, Tensor::from_integers(DType::i64, {}, std::array{version})});
  arrays.push_back({kSource, text_tensor(reference.source)});
  arrays.push_back({kInputsHash, text_tensor(combined_hash(*reference.inputs))});
  for (const auto& [name, text] : *reference.inputs) {
    arrays.push_back({strformat("{}{}", kInputPrefix, name), text_tensor(text)});
  }
  write_npz(path, arrays);
}

Reference read_reference(const std::filesystem::path& path) {
  NamedTensors arrays = read_npz(path);
  Reference reference;
  if (const Tensor* version = find_tensor(arrays, kVersion)) {
    if (version->count() != 1 || version->integer_at(0) < kVersionOfOneCall ||
        version->integer_at(0) > kVersionOfCalls) {
      fail("{} is not a reference of format version {} or {}, which this Ingot reads", path.string(), kVersionOfOneCall,
           kVersionOfCalls);
    }
    Fingerprints inputs;
    std::string inputs_hash;
    for (const auto& [name, tensor] : arrays) {
      if (name == kSource) reference.source = tensor.bytes().text();
      if (name == kBenchmarkDevice) reference.benchmark_device = tensor.bytes().text();
      if (name == kInputsHash) inputs_hash = tensor.bytes().text();
      if (name.starts_with(kInputPrefix)) inputs[name.substr(kInputPrefix.size())] = tensor.bytes().text();
    }
    if (inputs_hash != combined_hash(inputs)) fail("{} is damaged: the hashes of its inputs disagree", path.string());
    reference.inputs = std::move(inputs);
    std::erase_if(arrays, [](const NamedTensor& array) {
      return array.name.starts_with(kReservedPrefix) && array.name != kCallsKey;
    });
  }
  reference.results = split_results(arrays, path.string());
  const auto is_silent = [](const Call& call) { return call.tensors.empty(); };
  if (std::ranges::all_of(split_calls(reference.results.outputs, path.string()), is_silent)) {
    fail("{} holds no outputs to compare with", path.string());
  }
  return reference;
}

std::string own_source() { return strformat("Ingot {}{}", version_string(), kOwnSource); }

std::filesystem::path reference_beside(std::filesystem::path file) { return file.replace_extension(".reference.npz"); }

}  // namespace ingot
