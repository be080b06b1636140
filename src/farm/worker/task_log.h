// What a task's commands print, as the pieces in which it goes to the router.
#pragma once

#include <mutex>
#include <optional>

#include "base/descriptor.h"
#include "farm/json.h"
#include "farm/worker/own_names.h"

namespace ingot::farm {

// Any thread may use it.
class TaskLog {
 public:
  TaskLog();

  // For a child to write to.
  int descriptor() const { return file_.number(); }
  void add(std::string_view line) const;
  // The names apply to the pieces from here on, and to the error.
  void use_names(OwnNames names);

  // Gives `send` each piece of whole lines that is due, or one empty piece, as the fields `log` and `log_offset`. If
  // that throws, the same piece comes again next time. What follows an "error: " isn't due before `close`.
  void flush(const std::function<void(const Json&)>& send);
  // The message after the last "error: ". Empty if there is none.
  std::string last_error();
  // Nothing more will be written. The last error is left out if it is all in `reported`, the task's own error.
  void close(std::string_view reported);

 private:
  struct Message {
    int64_t offset = 0;  // The offset of its line in the log.
    std::string text;
  };

  Message find_last_error() const;
  std::string read(int64_t offset, int64_t most) const;
  void cut_piece();

  Descriptor file_;
  std::mutex mutex_;
  OwnNames names_;
  int64_t read_ = 0;
  int64_t sent_ = 0;
  std::optional<int64_t> end_;  // The end of the log, once it is closed.
  std::string piece_;
  bool is_full_ = false;
};

}  // namespace ingot::farm
