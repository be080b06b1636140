#pragma once

#include <string>
#include <vector>

#include "base/reporter.h"

namespace ingot::python {

// Python hears of the notes afterwards, since they may come from threads that it doesn't know.
struct NoteTaker final : Reporter {
  void note(std::string_view message) override { notes.emplace_back(message); }

  std::vector<std::string> notes;
};

}  // namespace ingot::python
