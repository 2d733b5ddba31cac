#pragma once

#include "emulator.h"

namespace emulator {

// Runs a kernel's blocks one after another, a fiber for each thread. Gives what went wrong, or null.
const char* launch(const Entry& entry, unsigned blocks, unsigned threads, void* const* parameters);

}  // namespace emulator
