// Copies to shared memory, for a GPU that cannot leave them in flight.

// The first `bytes` of sixteen, an even number, and then zeros.
FUNCTION void start_copy(SHARED Words* into, DEVICE const Words* from, uint bytes) {
    Words words = *from;
    UNROLL for (uint i = 0; i < 4; i++) words[i] &= 4 * i + 2 < bytes ? 0xffffffffu : 4 * i < bytes ? 0xffffu : 0;
    *into = words;
}

FUNCTION void start_copy(SHARED Pair* into, DEVICE const Pair* from) {
    *into = *from;
}

FUNCTION void wait_for_copies() {}
