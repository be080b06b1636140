#include "cli/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/process.h"

namespace ingot::cli {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";
constexpr int64_t kBarWidth = 24;

std::string escape_controls(std::string_view text, bool keep_line_breaks) {
  std::string escaped;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = [&](size_t position) { return static_cast<unsigned char>(text[position]); };
    if (byte(i) == 0xc2 && i + 1 < text.size() && byte(i + 1) >= 0x80 && byte(i + 1) < 0xa0) {
      escaped += strformat("\\u{:04x}", byte(++i));  // The C1 controls, in UTF-8.
    } else if ((byte(i) < 0x20 || byte(i) == 0x7f) && !(keep_line_breaks && text[i] == '\n')) {
      escaped += strformat("\\x{:02x}", byte(i));
    } else {
      escaped += text[i];
    }
  }
  return escaped;
}

void write_stderr(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col : 80;
}

std::string bar(int64_t done, int64_t total) {
  const int64_t percent = std::clamp<int64_t>(100 * done / total, 0, 100);
  return strformat("[{:<{}}] {:3}% ", std::string(percent * kBarWidth / 100, '='), kBarWidth, percent);
}

}  // namespace

std::string printable(std::string_view text) { return escape_controls(text, false); }

void print_error(std::string_view message) { write_stderr("error: " + escape_controls(message, true) + "\n"); }

Console::Console(std::optional<bool> show_progress)
    : on_terminal_(isatty(STDERR_FILENO) != 0 && environment_variable("TERM") != "dumb"),
      show_progress_(show_progress.value_or(on_terminal_)) {}

Console::~Console() { erase_progress(); }

void Console::progress(std::string_view stage, int64_t done, int64_t total) {
  if (!show_progress_) return;
  const std::string line = on_terminal_ && total > 0 ? bar(done, total) + printable(stage) : printable(stage) + "...";
  if (line == shown_) return;
  shown_ = line;
  // The cursor goes back to the margin, so that what a child process prints replaces the line rather than follows it.
  write_stderr(on_terminal_ ? strformat("{}{}\r", kEraseLine, line.substr(0, terminal_width() - 1)) : line + "\n");
}

void Console::note(std::string_view message) {
  erase_progress();
  write_stderr("note: " + escape_controls(message, true) + "\n");
}

void Console::error(std::string_view message) {
  erase_progress();
  print_error(message);
}

void Console::relay(std::string_view text) {
  erase_progress();
  write_stderr(escape_controls(text, true));
}

void Console::print(std::string_view text) {
  erase_progress();
  const std::string escaped = escape_controls(text, true);
  if (std::fputs(escaped.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    fail("can't write to standard output: {}", system_reason());
  }
}

void Console::wrote(const std::filesystem::path& path) { print(strformat("wrote {}\n", printable(path.string()))); }

void Console::erase_progress() {
  if (!on_terminal_ || shown_.empty()) return;
  write_stderr(kEraseLine);
  shown_.clear();
}

}  // namespace ingot::cli
