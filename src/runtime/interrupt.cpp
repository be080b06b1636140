#include "runtime/interrupt.h"

#include <utility>

namespace ingot {
namespace {

thread_local InterruptCheck* newest = nullptr;

}  // namespace

InterruptCheck::InterruptCheck() : outer_(std::exchange(newest, this)) {}

InterruptCheck::~InterruptCheck() { newest = outer_; }

InterruptCheck* InterruptCheck::current() { return newest; }

}  // namespace ingot
