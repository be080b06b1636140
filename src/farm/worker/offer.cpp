#include "farm/worker/offer.h"

#include "base/error.h"
#include "compiler/api/target.h"
#include "farm/task.h"

namespace ingot::farm {
namespace {

// A task's arch spec may leave out the processor, or a CPU's vector extension, so each of those spellings is offered.
void add(Offer& offer, const Target& target) {
  const std::string device = target.backend == Backend::cuda ? strformat("sm{}", target.sm) : "cpu";
  offer.hardware.insert({device, hardware_of(strformat("{}-{}", target.processor, device)), hardware_of(target.name)});
  if (target.backend == Backend::cuda) offer.device = target.device_name;
}

}  // namespace

Offer find_offer(const std::vector<std::string>& specs) {
  Offer offer;
  for (const std::string& spec : specs) {
    const Target target = parse_target(spec);
    if (!target.present) fail("this machine can't run {}, so it can't offer it", spec);
    add(offer, target);
  }
  if (!specs.empty()) return offer;
  for (const char* spec : {"native", "cpu", "cpu-sse4", "cpu-avx2", "cpu-avx512"}) {
    if (const Target target = parse_target(spec); target.present) add(offer, target);
  }
  return offer;
}

}  // namespace ingot::farm
