// A table of text, as programs and spreadsheets save it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ingot {

class CsvTable {
 public:
  // `reals` are the columns of real numbers, whose cells show the decimal mark. The line that names the first of them
  // is the header, which shows the delimiter. Lines above the header, and empty rows, are left out.
  CsvTable(std::string_view text, const std::vector<std::string_view>& reals, std::string_view label);

  size_t size() const { return rows_.size(); }
  bool has(std::string_view column) const;
  // Returns a cell's text, which is empty past the end of a short row.
  std::string_view text(size_t row, std::string_view column) const;
  // Returns a cell's number. Throws unless it is finite and not negative.
  double number(size_t row, std::string_view column) const;

 private:
  struct Row {
    size_t number = 0;  // The row's number as a spreadsheet shows it.
    std::vector<std::string> cells;
  };

  struct Splitter;

  void split(std::string_view text, char delimiter, size_t first_number);
  void find_decimal_mark(const std::vector<std::string_view>& reals);

  std::string label_;
  std::vector<std::string> header_;
  std::vector<Row> rows_;
  char decimal_mark_ = '.';
};

}  // namespace ingot
