#include "python/interruptible.h"

namespace ingot::python {
namespace {

using Clock = std::chrono::steady_clock;

// Taking the GIL from a busy thread costs Python's switch interval of 5 ms, which this keeps small beside the run.
constexpr std::chrono::milliseconds kInterval(100);

bool is_main_thread() {
  const nb::module_ threading = nb::module_::import_("threading");
  return threading.attr("main_thread")().attr("ident").equal(threading.attr("get_ident")());
}

}  // namespace

Interruptible::Signals::Signals(std::optional<WithoutGil>& unlocked)
    : unlocked_(unlocked), due_(Clock::now() + kInterval) {}

void Interruptible::Signals::check() {
  if (Clock::now() < due_) return;
  unlocked_.reset();
  try {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    // Handlers run only on the main thread, so no other needs to ask again.
    due_ = is_main_thread() ? Clock::now() + kInterval : Clock::time_point::max();
  } catch (...) {
    unlocked_.emplace();
    throw;
  }
  unlocked_.emplace();
}

}  // namespace ingot::python
