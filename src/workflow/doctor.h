// What this machine has of the things that Ingot can use.
#pragma once

#include <string>
#include <vector>

namespace ingot {

struct Finding {
  enum class State {
    found,
    missing,  // Some commands or targets do without it.
    broken    // It is there, or was asked for, and fails.
  };
  std::string subject;
  State state;
  std::string text;  // What was found, or else how to get it.
};

// Compilers are tried on a small source, and Python's packages are imported.
std::vector<Finding> examine_machine();

}  // namespace ingot
