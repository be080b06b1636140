#include "io/csv.h"
#include "io/json.h"
#include "io/text_file.h"
#include "support/errors.h"

namespace ingot::test {
namespace {

using namespace std::string_view_literals;

TEST(Text, FollowsAByteOrderMark) {
  EXPECT_EQ(decode_text("\xff\xfe\xac\x20\x3d\xd8\x00\xde"sv, "a", "text"), "€😀");
  EXPECT_EQ(decode_text("\xfe\xff\x20\xac\x00x"sv, "a", "text"), "€x");
  EXPECT_EQ(decode_text("\xef\xbb\xbfµ", "a", "text"), "µ");
  EXPECT_ERROR(decode_text("\xff\xfex\x00y"sv, "a", "text"), "a starts as UTF-16, but is cut short");
}

TEST(Text, TakesTheCodePageOnlyForWhatIsNotUtf8) {
  Reporter silent;
  EXPECT_EQ(decode_code_page("niño", "a", silent), "niño");
  EXPECT_EQ(decode_code_page("\x80\x80\x80", "a", silent), "€€€");
}

TEST(Json, CountsOnlyRealNesting) {
  EXPECT_FALSE(is_nested_deeper(R"([[1], {"a": "[[\"[{"}, []])", 2));
  EXPECT_TRUE(is_nested_deeper(R"([[1], {"a": []}])", 2));
  EXPECT_TRUE(is_nested_deeper("[[[", 2));
}

TEST(Csv, NumbersRowsAsASpreadsheetDoesWithAnyLineEnding) {
  for (const char* text : {"x,y\n\n1,\"a\nb\"\nz,\n", "x,y\r\n\r\n1,\"a\r\nb\"\r\nz,\r\n", "x,y\r\r1,\"a\rb\"\rz,"}) {
    const CsvTable table(text, {"x"}, "a.csv");
    ASSERT_EQ(table.size(), 2U);
    EXPECT_ERROR(table.number(1, "x"), "row 4 has 'z'");
  }
}

TEST(Csv, KeepsEmptyCellsBetweenTabsAndAStrayQuote) {
  const CsvTable table("x\ty\tz\n1\t\t5\" disk\n", {"x"}, "a.csv");
  EXPECT_EQ(table.text(0, "y"), "");
  EXPECT_EQ(table.text(0, "z"), "5\" disk");
}

}  // namespace
}  // namespace ingot::test
