// What the parts of the stand-in for libcuda share. One lock covers all of it.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <string>

namespace emulator {

// The driver's own numbers.
enum Code {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    NOT_FOUND = 500,
    ILLEGAL_ADDRESS = 700,
};

// Work waits here until the host waits for it, the latest moment at which a card could do it. A host that reads too
// early, or reuses memory too early, then gets wrong results every time.
struct Stream {
    std::deque<std::function<void()>> waiting;
    uint64_t done = 0;

    // Runs work until so much has been done in all.
    void run_until(uint64_t count);
    uint64_t end() const { return done + waiting.size(); }
};

extern std::mutex lock;
// Objects that have not been destroyed. None may outlive the context.
extern long objects;

Stream& or_default(Stream* stream);
void finish_all_streams();

// Notes a call in the file `EMULATOR_TRACE`.
void trace(const char* function);
// The error with which a call in the context fails: it is not current on this thread, or a kernel has faulted.
Code context_error();
void fault(const std::string& why);

}  // namespace emulator

#define TRACED()                                 \
    std::lock_guard<std::mutex> guard(emulator::lock); \
    emulator::trace(__func__)

#define IN_CONTEXT() \
    TRACED();        \
    if (const emulator::Code error = emulator::context_error()) return error
