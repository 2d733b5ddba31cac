// Stands in for NVRTC. What it calls machine code is the source, whose build the driver then finds.

#include <algorithm>
#include <cstring>

#include "builds.h"
#include "driver.h"

namespace {

enum Code { SUCCESS = 0, INVALID_OPTION = 5, COMPILATION_FAILED = 6 };

// No real compiler knows the last, so a test that takes it cannot find one by chance.
constexpr int CAPABILITIES[] = {75, 80, 86, 89, 90, 100, 120, 500};

struct Program {
    std::string source, log;
};

Code measure(const std::string& text, size_t* size) {
    *size = text.size() + 1;
    return SUCCESS;
}

Code copy(const std::string& text, char* into) {
    std::memcpy(into, text.c_str(), text.size() + 1);
    return SUCCESS;
}

}  // namespace

extern "C" {

Code nvrtcVersion(int* major, int* minor) {
    *major = emulator::setting("EMULATOR_NVRTC_MAJOR", 12);
    *minor = 9;
    return SUCCESS;
}

Code nvrtcGetNumSupportedArchs(int* count) {
    *count = std::size(CAPABILITIES);
    return SUCCESS;
}

Code nvrtcGetSupportedArchs(int* into) {
    std::copy(std::begin(CAPABILITIES), std::end(CAPABILITIES), into);
    return SUCCESS;
}

Code nvrtcCreateProgram(Program** program, const char* source, const char*, int, const char**, const char**) {
    *program = new Program{source, ""};
    return SUCCESS;
}

Code nvrtcDestroyProgram(Program** program) {
    delete *program;
    *program = nullptr;
    return SUCCESS;
}

Code nvrtcCompileProgram(Program* program, int count, const char** options) {
    emulator::trace(__func__);
    // `compile.py` gives the real NVRTC the same.
    const std::string expected[] = {"-arch=sm_" + std::to_string(emulator::capability()), "-std=c++17", "-fmad=false"};
    if (!std::equal(options, options + count, std::begin(expected), std::end(expected))) return INVALID_OPTION;
    return emulator::build(program->source, program->log).empty() ? COMPILATION_FAILED : SUCCESS;
}

Code nvrtcGetProgramLogSize(Program* program, size_t* size) { return measure(program->log, size); }
Code nvrtcGetProgramLog(Program* program, char* into) { return copy(program->log, into); }
Code nvrtcGetCUBINSize(Program* program, size_t* size) { return measure(program->source, size); }
Code nvrtcGetCUBIN(Program* program, char* into) { return copy(program->source, into); }
}
