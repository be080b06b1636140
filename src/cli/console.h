// All that the commands print. Results go to stdout; progress, notes and errors go to stderr.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/reporter.h"

namespace ingot::cli {

// Spells out control characters, so that a name from a file can't move the cursor or break a table.
std::string printable(std::string_view text);

void print_error(std::string_view message);

class Console final : public Reporter {
 public:
  // By default progress shows only on a terminal. Elsewhere it is one line for each stage.
  explicit Console(std::optional<bool> show_progress);
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console() override;

  void progress(std::string_view stage, int64_t done, int64_t total) override;
  void note(std::string_view message) override;
  void error(std::string_view message);
  // Passes what another program printed on to stderr.
  void relay(std::string_view text);
  // Adds no line break. Throws if stdout can't be written.
  void print(std::string_view text);
  // Prints the line "wrote PATH".
  void wrote(const std::filesystem::path& path);

 private:
  void erase_progress();

  bool on_terminal_;
  bool show_progress_;
  std::string shown_;  // The last line of progress, unless it has been erased.
};

}  // namespace ingot::cli
