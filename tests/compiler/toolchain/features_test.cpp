// Holds the table of features to NVIDIA's assembler, which knows which GPU has which instruction.
#include <gtest/gtest.h>

#include <string_view>
#include <utility>

#include "base/format.h"
#include "compiler/toolchain/ptx_assembler.h"
#include "ingot/error.h"

namespace ingot {
namespace {

constexpr std::pair<Feature, std::string_view> kInstructions[] = {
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
    {Feature::tcgen05, "tcgen05.fence::before_thread_sync"},
};

TEST(Features, AreThoseThatTheAssemblerTakes) {
  for (const int sm : supported_sms()) {
    const Target target = parse_target(strformat("sm{}-cu130", sm));
    for (const auto& [feature, instruction] : kInstructions) {
      // From sm90 on, the suffix "a" opts in to the instructions that only this GPU has.
      const std::string ptx = strformat(
          ".version 9.0\n.target sm_{}{}\n.address_size 64\n"
          ".visible .entry k() {{ .reg .f32 f; .reg .b32 r; .reg .b64 d; {}; ret; }}\n",
          sm, sm >= 90 ? "a" : "", instruction);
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

TEST(Features, ACpuHasNone) {
  const Target cpu = parse_target("cpu");
  for (const auto& entry : kInstructions) {
    EXPECT_FALSE(cpu.features.has(entry.first) || features_of(requirements_of(cpu)).has(entry.first));
  }
}

}  // namespace
}  // namespace ingot
