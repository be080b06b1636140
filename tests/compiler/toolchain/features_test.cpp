// Holds the table of features to NVIDIA's assembler, which knows which GPU has which instruction.
#include <gtest/gtest.h>

#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "base/format.h"
#include "compiler/toolchain/nvrtc.h"
#include "compiler/toolchain/ptx_assembler.h"
#include "ingot/error.h"

namespace ingot {
namespace {

constexpr auto kInstructions = std::to_array<std::pair<Feature, std::string_view>>({
    {Feature::fp16_mma, "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {f,f,f,f}, {r,r}, {r}, {f,f,f,f}"},
    {Feature::int8_mma, "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {r,r}, {r}, {r}, {r,r}"},
    {Feature::bf16_mma, "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {f,f,f,f}, {r,r,r,r}, {r,r}, {f,f,f,f}"},
    {Feature::tf32_mma, "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {f,f,f,f}, {r,r,r,r}, {r,r}, {f,f,f,f}"},
    {Feature::fp8_mma, "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {f,f,f,f}, {r,r,r,r}, {r,r}, {f,f,f,f}"},
    {Feature::cp_async, "cp.async.cg.shared.global [r], [d], 16"},
    {Feature::packed_math, "max.bf16x2 r, r, r"},
    {Feature::pdl, "griddepcontrol.wait"},
    {Feature::clusters, "mapa.shared::cluster.u32 r, r, r"},
    {Feature::tma, "cp.async.bulk.prefetch.tensor.1d.L2.global [d, {r}]"},
    {Feature::wgmma, "wgmma.fence.sync.aligned"},
});

TEST(Features, AreThoseThatTheAssemblerTakes) {
  for (const int sm : supported_sms()) {
    const Target target = parse_target(strformat("sm{}-cu130", sm));
    for (const auto& [feature, instruction] : kInstructions) {
      const std::string ptx = strformat(
          ".version 9.0\n.target sm_{}\n.address_size 64\n"
          ".visible .entry k() {{ .reg .f32 f; .reg .b32 r; .reg .b64 d; {}; ret; }}\n",
          architecture_name(target), instruction);
      bool assembles = true;
      try {
        assemble_ptx(ptx, target);
      } catch (const Error&) {
        assembles = false;
      }
      EXPECT_EQ(target.features.has(feature), assembles) << "sm" << sm << ": " << instruction;
    }
  }
}

// The assembler takes tcgen05 only for targets such as sm_100a, which Ingot doesn't compile for.
TEST(Features, NotEveryBlackwellHasTcgen05) {
  for (const int sm : supported_sms()) {
    const Features features = features_of({.backend = Backend::cuda, .sm = sm});
    EXPECT_EQ(features.has(Feature::tcgen05), sm == 100 || sm == 103 || sm == 110) << sm;
  }
}

TEST(Features, ACpuHasNone) {
  const Target cpu = parse_target("cpu");
  for (const auto& entry : kInstructions) {
    EXPECT_FALSE(cpu.features.has(entry.first) || features_of(requirements_of(cpu)).has(entry.first));
  }
}

}  // namespace
}  // namespace ingot
