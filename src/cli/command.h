// A command described as plain data, so that only parser.cpp pays for compiling CLI11.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

#include "cli/console.h"

namespace ingot::cli {

// Turns a flag that is on by default off.
struct Negated {
  bool* value;
};

// An option that may be given many times. If `add` throws an Error, it is reported as a mistake of usage.
struct Repeated {
  std::function<void(const std::string&)> add;
};

// A mistake on the command line that the parser can't see, but the command can.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Argument {
  // What the target holds before parsing is the default. A `bool` is a flag. Numbers are finite and at least `minimum`.
  using Target = std::variant<bool*, Negated, Repeated, int*, std::optional<int>*, std::optional<double>*, std::string*,
                              std::filesystem::path*, std::vector<std::filesystem::path>*>;

  std::string names;       // "-o,--output", or "MODEL" for a positional one.
  std::string value_name;  // "FILE"
  Target target;
  std::string help;
  bool required = false;
  int minimum = 0;
  std::vector<std::string> suggestions;  // Values that a shell offers. Without any, it offers files.
};
using Arguments = std::vector<Argument>;

// An argument as the user gave it: its long name without dashes, and a value, which is empty for a flag.
using Given = std::vector<std::pair<std::string, std::string>>;

// A group of subcommands, something to run, or both.
struct Command {
  std::string name;
  std::string summary;  // A command with an empty summary is left out of the help.
  std::string example;
  Arguments arguments;
  std::function<int(Console&)> run;  // Owns what the arguments point to, and returns the exit status.
  std::vector<Command> subcommands;
  std::shared_ptr<Given> given;  // If set, it is filled before `run`.
  bool takes_any_words = false;  // The command takes all words unparsed, even --help, for another program to read.
};

Arguments concatenate(const std::vector<Arguments>& groups);

// Runs the command that the words name, and returns its exit status, 1 if it throws, or 2 if the words make no sense.
int parse_and_run(const Command& root, int argc, const char* const* argv);

}  // namespace ingot::cli
