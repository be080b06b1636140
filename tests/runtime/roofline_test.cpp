#include "runtime/roofline.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "runtime/plan_codec.h"

namespace ingot {
namespace {

using testing::DoubleEq;
using testing::FieldsAre;
using testing::Optional;

// 1000 bytes, 2000 ordinary FLOPs or 8000 on 16-bit tensor cores each take a millisecond.
constexpr Peaks kPeaks{1e6, {2e6, 4e6, 8e6, 16e6}, 1e-4};

const auto kUnknown = testing::Eq(std::nullopt);

Plan plan_with(const std::vector<std::optional<Workload>>& workloads) {
  Plan plan{.functions = {{.dimensions = {{"N", 1, 2, 64}, {"#1", 0, 2, 64, "the count"}}}}};
  for (const std::optional<Workload>& workload : workloads) plan.main().launches.push_back({.workload = workload});
  return decode_plan(Bytes::copy_of(encode_plan(plan)));
}

TEST(Roofline, IsTheSlowestOfMemoryArithmeticAndLaunching) {
  const Expr n = Expr::symbol("N", 1, 64);
  const Plan plan =
      plan_with({Workload{1000 * n, 2000}, Workload{1000, 16000 * n, Workload::Unit::bits16}, Workload{1, 1}, {}});
  EXPECT_THAT(roofline_of(plan.main(), {{"N", 3}}, kPeaks),
              testing::ElementsAre(Optional(FieldsAre(3000, 2000, 1e6, 2e6, DoubleEq(3))),
                                   Optional(FieldsAre(1000, 48000, 1e6, 8e6, DoubleEq(6))),
                                   Optional(FieldsAre(1, 1, 1e6, 2e6, DoubleEq(0.1))), kUnknown));
}

TEST(Roofline, CountsALoopsIterationsAndIsUnknownWhereTheDataDecides) {
  const Workload fixed{1000, 0};
  Plan plan = plan_with({fixed, fixed, fixed, Workload{Expr::symbol("#1", 0, 64), 0}});
  const auto launch = [](int index) { return Steps{{step::Segment{index, 1}}}; };
  plan.main().steps = {{step::Repeat{"#1", Expr::symbol("N", 1, 64), std::nullopt, launch(0)}},
                       {step::Repeat{"#1", 5, 0, launch(1)}},
                       {step::Branch{0, launch(2), {}}},
                       {step::Segment{3, 1}}};
  EXPECT_THAT(roofline_of(plan.main(), {{"N", 7}, {"#1", 2}}, kPeaks),
              testing::ElementsAre(Optional(FieldsAre(7000, 0, 1e6, 2e6, DoubleEq(7))), kUnknown, kUnknown, kUnknown));
}

}  // namespace
}  // namespace ingot
