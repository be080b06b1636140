#include "driver/precision/calibration_cache.h"

#include <gmock/gmock.h>

#include "support/errors.h"

namespace ingot {
namespace {

using testing::HasSubstr;

std::string refusal(std::string_view text) {
  return test::error_of([&] { parse_calibration_cache(text, "a.cache"); });
}

TEST(CalibrationCache, AScaleIsAFloatsBitsAndARangeIs127OfIt) {
  const CalibrationCache cache = parse_calibration_cache("TRT-8600-EntropyCalibration2\nx: 3f000000\ny: 3c010204", "");
  EXPECT_EQ(cache.calibrator, "EntropyCalibration2");
  EXPECT_EQ(cache.ranges.at("x").peak, 63.5F);
  EXPECT_FLOAT_EQ(cache.ranges.at("y").peak, 1);
}

TEST(CalibrationCache, TakesWhatOtherToolsAndEditorsWrite) {
  for (const std::string calibrator : {"EntropyCalibration", "MinMaxCalibration", "LegacyCalibration"}) {
    const CalibrationCache cache = parse_calibration_cache(
        "\xef\xbb\xbf\r\nTRT-100300-" + calibrator +
            "\r\n\r\nonnx::Conv_1:0: 3F800000 \r\n  \r\n(Unnamed Layer* 4) [Shuffle]_output: 40000000\r\nnone: 0\r\n",
        "");
    EXPECT_EQ(cache.calibrator, calibrator);
    EXPECT_EQ(cache.ranges,
              (Ranges{{"onnx::Conv_1:0", {127}}, {"(Unnamed Layer* 4) [Shuffle]_output", {254}}, {"none", {0}}}));
  }
}

TEST(CalibrationCache, WritesWhatItReads) {
  const Ranges ranges{{" a: b", {127}}, {"modèle", {63.5}}};
  CalibrationCache cache{"MinMaxCalibration", ranges};
  cache.ranges["two\nlines"].peak = 1;
  EXPECT_EQ(to_string(cache), "TRT-8600-MinMaxCalibration\n a: b: 3f800000\nmodèle: 3f000000\n");
  EXPECT_EQ(parse_calibration_cache(to_string(cache), "").ranges, ranges);
}

TEST(CalibrationCache, KeepsTheRangesOfChannelsWithTheirTensor) {
  const Ranges ranges{{"x", {254, ChannelRanges{{{7, 254}, {12, 127}}, 63.5}}}, {"y (channel 1)", {127}}};
  const std::string text = to_string({"A", ranges});
  EXPECT_EQ(text,
            "TRT-8600-A\nx: 40000000\nx (channel 7): 40000000\nx (channel 12): 3f800000\nx (other channels): 3f000000\n"
            "y (channel 1): 3f800000\n");
  EXPECT_EQ(parse_calibration_cache(text, "").ranges, ranges);
}

TEST(CalibrationCache, DropsWhatIsLeftOfATensorsChannels) {
  const char* text =
      "TRT-1-A\nx: 3f800000\nx (channel 7): 3f800000\ny (channel 7): 3f800000\ny (other channels): 3f800000";
  EXPECT_EQ(parse_calibration_cache(text, "").ranges, (Ranges{{"x", {127}}}));
}

TEST(CalibrationCache, KeepsItsModelsIdentityApartFromTheRanges) {
  const CalibrationCache written{
      "MinMaxCalibration", {{"a: b", {127}}}, ModelIdentity{"12ab", {{0, "a: b"}, {10, "x y"}}}};
  const CalibrationCache cache = parse_calibration_cache(to_string(written), "");
  EXPECT_EQ(cache.ranges, written.ranges);
  ASSERT_TRUE(cache.model);
  EXPECT_EQ(cache.model->weights, "12ab");
  EXPECT_EQ(cache.model->layers, written.model->layers);
  EXPECT_THAT(refusal("TRT-1-A\ningot.model 2 12ab: 0\ningot.end: 0"), HasSubstr("version 2"));
}

TEST(CalibrationCache, NamesTheLineThatIsWrong) {
  const std::string start = "TRT-8600-EntropyCalibration2\n\nx: 3f800000\n";
  for (const char* line : {"y", "y:", ": 3f800000", "y: 3f80", "y: 3f8000000", "y: 0.5", "y: -3f80000"}) {
    EXPECT_THAT(refusal(start + line), HasSubstr("a.cache, line 4: expected a name, a colon and 8")) << line;
  }
  EXPECT_THAT(refusal(start + "y: bf800000"), HasSubstr("the scale of 'y' is -1"));
  EXPECT_THAT(refusal(start + "y: 7fc00000"), HasSubstr("the scale of 'y' is nan"));
  EXPECT_THAT(refusal(start + "x: 40000000"), HasSubstr("'x' has another scale"));
}

TEST(CalibrationCache, RefusesOtherFiles) {
  EXPECT_THAT(refusal("\n"), HasSubstr("a.cache is not a calibration cache: it is empty"));
  EXPECT_THAT(refusal("x: 3f800000\n"), HasSubstr("expected a header"));
  EXPECT_THAT(refusal("AB\3\4" + std::string(1000, 'x')), HasSubstr("found 'AB??xx"));
}

TEST(CalibrationCache, ReadsUtf16) {
  std::string bytes = "\xff\xfe";
  for (const char c : std::string_view("TRT-8600-MinMaxCalibration\r\nx: 3f800000\r\n")) bytes += {c, '\0'};
  EXPECT_EQ(parse_calibration_cache(bytes, "").ranges, (Ranges{{"x", {127}}}));
}

}  // namespace
}  // namespace ingot
