#include "cli/table.h"

#include <algorithm>

#include "base/format.h"
#include "cli/console.h"

namespace ingot::cli {
namespace {

// Returns the width in UTF-8 code points.
size_t width_of(const std::string& text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xc0U) != 0x80; });
}

}  // namespace

void Table::add(std::vector<std::string> cells) {
  cells.resize(columns_.size());
  for (std::string& cell : cells) cell = printable(cell);
  rows_.push_back(std::move(cells));
}

std::string Table::render() const {
  if (rows_.empty()) return "";
  // The titles, a rule, then the rows.
  std::vector<std::string> lines(rows_.size() + 2);
  for (size_t c = 0; c < columns_.size(); ++c) {
    size_t width = 0;
    for (const auto& row : rows_) width = std::max(width, width_of(row[c]));
    if (width == 0) continue;
    width = std::max(width, width_of(columns_[c].title));
    const auto put = [&](std::string& line, const std::string& cell) {
      const std::string padding(width - width_of(cell), ' ');
      line += columns_[c].align == Align::left ? cell + padding : padding + cell;
      line += "  ";
    };
    put(lines[0], columns_[c].title);
    put(lines[1], std::string(width, '-'));
    for (size_t r = 0; r < rows_.size(); ++r) put(lines[r + 2], rows_[r][c]);
  }
  std::string text;
  for (const std::string& line : lines) text.append(line, 0, line.find_last_not_of(' ') + 1).append("\n");
  return text;
}

std::string headed_line(std::string_view heading, std::string_view value) {
  return strformat("{:<11}{}\n", heading, printable(value));
}

}  // namespace ingot::cli
