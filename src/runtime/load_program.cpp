#include "runtime/load_program.h"

#include "base/error.h"
#include "runtime/cpu/program.h"
#include "runtime/cuda/program.h"

namespace ingot {

std::unique_ptr<Program> load_program(Plan plan, int device) {
  if (plan.requirements.backend == Backend::cuda) return cuda::load_program(std::move(plan), device);
  if (device != 0) fail("this engine runs on the CPU, so it can't be put on device {}", device);
  return cpu::load_program(std::move(plan));
}

}  // namespace ingot
