// The card and its context.

#include <cstdio>
#include <cstdlib>

#include "builds.h"
#include "driver.h"

namespace emulator {

std::mutex lock;
long objects;

namespace {

constexpr int MULTIPROCESSOR_COUNT = 16, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76;

int retained;
thread_local void* current;
// As on a card, a fault spoils the context for good.
std::string first_fault;

}  // namespace

void trace(const char* function) {
    static FILE* const file = std::getenv("EMULATOR_TRACE") ? std::fopen(std::getenv("EMULATOR_TRACE"), "a") : nullptr;
    if (file) std::fprintf(file, "%s\n", function);
}

Code context_error() {
    return current != &retained || retained == 0 ? INVALID_CONTEXT : first_fault.empty() ? SUCCESS : ILLEGAL_ADDRESS;
}

void fault(const std::string& why) {
    if (first_fault.empty()) first_fault = why;
}

extern "C" {

Code cuInit(unsigned) { return setting("EMULATOR_CARDS", 1) ? SUCCESS : NO_DEVICE; }

Code cuDriverGetVersion(int* version) {
    *version = setting("EMULATOR_DRIVER", 12040);
    return SUCCESS;
}

Code cuGetErrorString(Code code, const char** text) {
    *text = code == ILLEGAL_ADDRESS ? first_fault.c_str() : code == NO_DEVICE ? "no device" : "the emulator refused it";
    return SUCCESS;
}

Code cuDeviceGetCount(int* count) {
    *count = 1;
    return SUCCESS;
}

Code cuDeviceGet(int* device, int ordinal) {
    *device = ordinal;
    return ordinal == 0 ? SUCCESS : INVALID_VALUE;
}

Code cuDeviceGetName(char* name, int size, int) {
    std::snprintf(name, size, "Emulated card");
    return SUCCESS;
}

Code cuDeviceGetAttribute(int* value, int attribute, int) {
    if (attribute == MULTIPROCESSOR_COUNT) {
        // So few that the tests' small GEMMs run both whole and split.
        *value = 4;
        return SUCCESS;
    }
    *value = attribute == CAPABILITY_MAJOR ? capability() / 10 : capability() % 10;
    return attribute == CAPABILITY_MAJOR || attribute == CAPABILITY_MINOR ? SUCCESS : INVALID_VALUE;
}

Code cuDevicePrimaryCtxRetain(void** context, int) {
    TRACED();
    retained++;
    *context = &retained;
    return SUCCESS;
}

Code cuDevicePrimaryCtxRelease_v2(int) {
    TRACED();
    if (--retained == 0 && objects != 0 && first_fault.empty()) {
        std::fprintf(stderr, "emulator: %ld objects outlive their context\n", objects);
        std::abort();
    }
    return SUCCESS;
}

Code cuCtxSetCurrent(void* context) {
    current = context;
    return SUCCESS;
}
}

}  // namespace emulator
