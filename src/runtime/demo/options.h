// The demo's command line.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace demo {

enum class Verbosity : std::uint8_t { error, warning, info, verbose };

struct Options {
  std::string engine;
  std::string input;
  std::string function;  // Empty for the main one.
  std::string output;    // Empty if the outputs aren't to be saved.
  std::string profile_output = "profile_layers.csv";
  std::string profile_json;  // Empty unless the CSV file is a package's own.
  int iterations = 100;
  Verbosity verbosity = Verbosity::info;
  bool help = false;
  bool info = false;
  bool benchmark = false;
  bool profile_layers = false;
  bool run = true;  // False if --info is all that was asked for.
};

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

Options parse_options(int argc, char** argv);

const char* usage();

}  // namespace demo
