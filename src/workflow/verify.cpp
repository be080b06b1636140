#include "workflow/verify.h"

#include "package/verify/dataset_trial.h"

namespace ingot {

Verdict verify(const VerifyRequest& request, Reporter& reporter) {
  Verdict verdict;
  if (request.reference.empty()) {
    for (const std::filesystem::path& path : request.packages) verdict.packages.push_back({.path = path});
  } else {
    verdict = verify_packages(request.reference, request.packages, request.limits, reporter);
  }
  if (!request.dataset.empty()) {
    const Dataset dataset = scan_dataset(find_dataset(request.dataset), request.refresh_manifest, reporter);
    verify_on_dataset(verdict, dataset, onnx::Model::open(request.onnx), request.limits, reporter);
  }
  return verdict;
}

}  // namespace ingot
