#include "package/layer_profile.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "ingot/error.h"

namespace ingot {
namespace {

std::vector<LayerTime> parse(const std::string& rows) {
  return parse_profile_csv("index,kernel,label,modules,nodes,iterations,mean_ms,percent\r\n" + rows, "profile.csv");
}

TEST(LayerProfile, ReadsQuotedFields) {
  const std::vector<LayerTime> layers = parse("0,k,\"a, \"\"b\"\"\nc\",\"\",n,100,0.5,25\r\n");
  ASSERT_EQ(layers.size(), 1U);
  EXPECT_EQ(layers[0].label, "a, \"b\"\nc");
  EXPECT_EQ(layers[0].modules, "");
  EXPECT_EQ(layers[0].mean_ms, 0.5);
  EXPECT_EQ(layers[0].percent, 25);
}

TEST(LayerProfile, KeepsTheLastOfSeveralRuns) {
  const std::vector<LayerTime> layers = parse("0,k,a,,,1,1,50\n1,k,b,,,1,1,50\n0,k,a,,,1,2,40\n1,k,b,,,1,3,60");
  ASSERT_EQ(layers.size(), 2U);
  EXPECT_EQ(layers[0].mean_ms, 2);
}

TEST(LayerProfile, RefusesDamagedRows) {
  EXPECT_THROW(parse("0,k,a\n"), Error);
  EXPECT_THROW(parse("0,k,a,,,1,fast,50\n"), Error);
}

TEST(LayerProfile, ReadsTheRoofWhereARowHasOne) {
  const std::vector<LayerTime> layers = parse_profile_csv(
      "index,kernel,label,modules,nodes,iterations,mean_ms,percent,"
      "bytes,flops,roof_ms,roof_percent,peak_gb_per_s,peak_gflop_per_s,format_version\n"
      "0,k,a,'=m,n,1,2,50,1000,3000,0.5,25,10,20,2\n1,k,b,,,1,1,25,,,,,,,2\n",
      "profile.csv");
  ASSERT_EQ(layers.size(), 2U);
  EXPECT_EQ(layers[0].modules, "=m");
  EXPECT_THAT(layers[0].roofline, testing::Optional(testing::FieldsAre(1000, 3000, 0.5, 10, 20)));
  EXPECT_FALSE(layers[1].roofline);
}

TEST(LayerProfile, ReadsAPackagesJson) {
  const std::string json = R"({"format_version": 1, "kernels": [
    {"label": "a", "modules": ["=m", "n"], "nodes": [], "mean_ms": 2, "percent": 80, "roofline":
      {"bytes": 1000, "flops": 3000, "ms": 0.5, "peak_gb_per_s": 10, "peak_gflop_per_s": 20}},
    {"label": "b", "modules": [], "nodes": [")"
                           "t\xea"
                           "te"
                           R"("], "mean_ms": 0.5, "percent": 20, "roofline": null}]})";
  const std::vector<LayerTime> layers = parse_profile_json(json, "p.json");
  ASSERT_EQ(layers.size(), 2U);
  EXPECT_THAT(layers[0], testing::FieldsAre("a", "=m;n", "", 2, 80,
                                            testing::Optional(testing::FieldsAre(1000, 3000, 0.5, 10, 20))));
  EXPECT_THAT(layers[1], testing::FieldsAre("b", "", "t\ufffdte", 0.5, 20, testing::IsFalse()));
  EXPECT_THAT([] { parse_profile_json(R"({"format_version": 2})", "p.json"); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("format version 2")));
}

TEST(LayerProfile, ReadsWhatSpreadsheetsSave) {
  const std::string tabs =
      "index\tlabel\tmodules\tnodes\tmean_ms\tpercent\n0\ta\tm;n\t\t1234.5\t99\n1\tb\t\t\t0.25\t1\n";
  std::string utf16 = "\xff\xfe";
  for (const char c : tabs) utf16 += {c, '\0'};
  const std::vector<std::string> files{
      utf16,
      "\xef\xbb\xbfindex;label;modules;nodes;mean_ms;percent\r\n0;a;\"m;n\";;1.234,5;99\r\n1;b;;;2,5E-01;1\r\n;;;;;"
      "\r\n",
      "My "
      "run,,\n\nLabel,Index,modules,nodes,mean_ms,percent,\nb,1,,,0.25,1%,\na,0,m;n,,\"1,234.50\",99%,\n,Total,,,1234."
      "75,,",
      "index,label,modules,nodes,mean_ms,percent\n0,a,m;n,,\"1234,5\",99\n1,b,,,\"0,25\",1\n"};
  for (const std::string& file : files) {
    const std::vector<LayerTime> layers = parse_profile_csv(file, "profile.csv");
    ASSERT_EQ(layers.size(), 2U) << file;
    EXPECT_EQ(layers[0].modules, "m;n") << file;
    EXPECT_EQ(layers[0].mean_ms, 1234.5) << file;
    EXPECT_EQ(layers[1].mean_ms, 0.25) << file;
  }
}

TEST(LayerProfile, RefusesWhatItWouldHaveToGuess) {
  const auto says = [](const char* text) { return testing::ThrowsMessage<Error>(testing::HasSubstr(text)); };
  EXPECT_THAT([] { parse("1,k,b,,,1,3,60\n0,k,a,,,1,2,40\n1,k,b,,,1,1,50\n0,k,a,,,1,1,50\n"); }, says("several runs"));
  EXPECT_THAT([] { parse("0,k,a,,,1,0.5,50\n1,k,b,,,1,1.234.567,50\n"); }, says("row 3 has '1.234.567' for mean_ms"));
  EXPECT_THAT([] { parse("0,k,a,,,1,\"1,234\",100\n"); }, says("decimals or thousands"));
  EXPECT_THAT([] { parse("0,k,a,,,1,-1,50\n"); }, says("'-1'"));
  EXPECT_THAT([] { parse("0,k,\"a,,,1,1,50\n"); }, says("never closed"));
  EXPECT_THAT([] { parse_profile_csv("a,b\n1,2\n", "p.csv"); }, says("no column 'mean_ms'"));
  EXPECT_THAT(
      [] { parse_profile_csv("index,label,modules,nodes,mean_ms,percent,format_version\n0,a,,,1,1,3", "p.csv"); },
      says("format version 3"));
}

}  // namespace
}  // namespace ingot
