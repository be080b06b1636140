#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ingot::cli {

enum class Align { left, right };

// Text in aligned columns. A column whose cells are all empty is left out.
class Table {
 public:
  struct Column {
    std::string title;
    Align align = Align::right;
  };

  explicit Table(std::vector<Column> columns) : columns_(std::move(columns)) {}

  // Cells missing from the end are empty.
  void add(std::vector<std::string> cells);
  // Empty if there are no rows.
  std::string render() const;

 private:
  std::vector<Column> columns_;
  std::vector<std::vector<std::string>> rows_;
};

// Formats a heading and its value, aligned with the lines of an engine's summary.
std::string headed_line(std::string_view heading, std::string_view value);

}  // namespace ingot::cli
