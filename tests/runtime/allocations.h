#pragma once

#include <cstddef>

namespace ingot::test {

// How often this thread has called operator new, also from the runtime library. api_test.cpp counts them.
size_t allocation_count();

}  // namespace ingot::test
