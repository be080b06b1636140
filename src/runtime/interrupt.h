// Lets a run's caller stop a loop, which may go on for as long as its data says.
#pragma once

namespace ingot {

// While one exists, the loops that its thread runs call `check` before each iteration.
class InterruptCheck {
 public:
  InterruptCheck();
  InterruptCheck(const InterruptCheck&) = delete;
  InterruptCheck& operator=(const InterruptCheck&) = delete;
  virtual ~InterruptCheck();

  // This thread's newest, or null.
  static InterruptCheck* current();

  // Throws to stop the run. The executor can then run again.
  virtual void check() = 0;

 private:
  InterruptCheck* outer_;
};

}  // namespace ingot
