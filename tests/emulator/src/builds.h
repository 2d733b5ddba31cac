// Kernels as shared libraries, kept by the hash of their source, and the variables that set the emulator up.
#pragma once

#include <string>

namespace emulator {

long setting(const char* name, long otherwise);

// The compute capability of the card, such as 90.
long capability();

// The path of a source's build. It is empty if the source does not compile, and then `log` says why.
std::string build(const std::string& source, std::string& log);

// Adds a source to the folder `EMULATOR_RECORD`, if there is one.
void record(const std::string& source);

}  // namespace emulator
