#include "base/calls.h"

#include <gtest/gtest.h>

#include "ingot/error.h"

namespace ingot {
namespace {

TEST(Calls, ComeBackAsTheyWereJoined) {
  const Tensor x(DType::f32, {2});
  const std::vector<Call> calls =
      split_calls(join_calls({{"fill", {{"a/b", x}}}, {"step", {}}, {"", {{"0", x}}}}), "f");
  ASSERT_EQ(calls.size(), 3);
  EXPECT_EQ(calls[0].function, "fill");
  EXPECT_EQ(calls[0].tensors.at(0).name, "a/b");
  EXPECT_EQ(calls[1].function, "step");
  EXPECT_TRUE(calls[1].tensors.empty());
  EXPECT_EQ(calls[2].function, "");
  EXPECT_EQ(calls[2].tensors.at(0).name, "0");
}

TEST(Calls, PlainArraysAreOneCall) {
  const NamedTensors arrays = join_calls({{"", {{"0/x", Tensor(DType::f32, {2})}}}});
  ASSERT_EQ(arrays.size(), 1);
  EXPECT_EQ(split_calls(arrays, "f").at(0).tensors.at(0).name, "0/x");
}

TEST(Calls, RefuseAnArrayOfNoCall) {
  for (const char* name : {"x", "1/x", "0x", "-1/x"}) {
    NamedTensors arrays = join_calls({{"step", {}}});
    arrays.push_back({name, Tensor(DType::f32, {2})});
    EXPECT_THROW(split_calls(arrays, "f"), Error) << name;
  }
}

}  // namespace
}  // namespace ingot
