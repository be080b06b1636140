#pragma once

#include <string>
#include <vector>

#include "base/reporter.h"

namespace ingot {

// A reporter for work whose result may be thrown away. It passes progress on at once, but holds notes back until they
// are released.
class HeldNotes final : public Reporter {
 public:
  explicit HeldNotes(Reporter& outer) : outer_(outer) {}

  void progress(std::string_view stage, int64_t done, int64_t total) override { outer_.progress(stage, done, total); }
  void note(std::string_view message) override { notes_.emplace_back(message); }

  void discard() { notes_.clear(); }
  void release() {
    for (const std::string& message : notes_) outer_.note(message);
    discard();
  }

 private:
  Reporter& outer_;
  std::vector<std::string> notes_;
};

}  // namespace ingot
