// What may come next on a command line.
#pragma once

#include <span>
#include <string>

#include "cli/command.h"

namespace ingot::cli {

// A shell's script asks for completions with this first word. The words after it are the line so far, of which the last
// is unfinished.
constexpr std::string_view kCompleteWord = "__complete";

struct Completion {
  const Command* command;  // The innermost that the words name.
  // Each line has a word, and perhaps a tab and its meaning. There are no lines where a file's name is expected.
  std::string lines;
};

// `common` are the options that every command has, and `of_root` those that only the program has.
Completion complete(const Command& root, const Arguments& common, const Arguments& of_root,
                    std::span<const char* const> words);

}  // namespace ingot::cli
