// What may come next on a command line.
#pragma once

#include <span>
#include <string>

#include "cli/command.h"

namespace ingot::cli {

// The first word by which a shell's script asks. The rest are the line so far, and the last one is unfinished.
constexpr std::string_view kCompleteWord = "__complete";

struct Completion {
  const Command* command;  // The innermost that the words name.
  std::string lines;       // A word on each, and perhaps a tab and its meaning. None where a file's name is due.
};

// `common` are the options that every command has, and `of_root` those that only the program has.
Completion complete(const Command& root, const Arguments& common, const Arguments& of_root,
                    std::span<const char* const> words);

}  // namespace ingot::cli
