// What a compiled kernel and the emulator know of each other. It includes nothing, so that kernels compile quickly.
#pragma once

namespace emulator {

struct Position {
    unsigned member, block, blocks;
};

// Of the thread that is running.
extern Position position;

// Waits for the threads of the block that have not returned.
void sync_block();

// The words that each lane of a warp has offered.
typedef unsigned Lanes[32][6];

// Offers some words to the warp, and waits until its other lanes have.
const Lanes& exchange(const void* words, unsigned count);

// Each build exports one, as `entry`.
struct Entry {
    const char* name;
    // The most threads that a block may have.
    unsigned threads;
    unsigned parameters;
    const unsigned* sizes;
    void (*run)(void* const* parameters);
    char *shared, *shared_end;
};

template <class To, class From>
inline To bits_as(From from) {
    return __builtin_bit_cast(To, from);
}

template <class T>
inline T from_lane(T own, unsigned lane) {
    return bits_as<T>(exchange(&own, 1)[lane][0]);
}

inline unsigned lane() {
    return position.member % 32;
}

}  // namespace emulator

// Shared memory is one section, which is filled with NaN before each block.
extern char __start_shared_memory[], __stop_shared_memory[];
#define EMULATOR_SHARED static __attribute__((section("shared_memory")))
