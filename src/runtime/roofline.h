// The least time that each launch could take on this machine.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "ingot/runtime.h"
#include "runtime/plan.h"

namespace ingot {

struct Peaks {
  double bytes_per_second = 0;
  std::array<double, 4> flops_per_second{};  // For each Workload::Unit.
  double launch_seconds = 0;                 // Of a kernel that does nothing.
};

namespace cuda {
// Computes the peaks from the GPU's clocks and its architecture's rates, as a data sheet does.
Peaks rated_peaks(int device);
}  // namespace cuda

namespace cpu {
// Measures the CPU with the plan's vector instructions, on all of the pool's threads, and over as much memory as the
// plan uses.
Peaks measure_peaks(const Plan& plan);
}  // namespace cpu

// Gives each launch's roofline over a whole run. It is unknown for an external kernel, and where the data decides the
// work.
std::vector<std::optional<Roofline>> roofline_of(const Function& function, const SymbolValues& sizes,
                                                 const Peaks& peaks);

}  // namespace ingot
