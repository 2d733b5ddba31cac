// Finds a threshold without sorting, a byte of the key at a time. The workgroup has 256 threads.
// The kernel defines `Search`, and `tally`, which calls `count` for each of the thread's items.

#include "parts/histogram"

fn count(key: u32, weight: u32, prefix: u32, shift: u32) {
    if (key ^ prefix) >> shift < BINS {
        atomicAdd(&histogram[(key >> shift) & 255u], weight);
    }
}

// The least key at which the weights up to it reach `wanted`, and how much is still wanted of that key itself.
fn kth(search: Search, wanted: u32, thread: u32) -> vec2<u32> {
    var state = vec2(0u, wanted);
    for (var byte = 4u; byte > 0u; byte--) {
        let shift = 8u * (byte - 1u);
        atomicStore(&histogram[thread], 0u);
        workgroupBarrier();
        tally(search, thread, state.x, shift);
        let bin = bin_that_reaches(state.y, thread);
        state = vec2(state.x | (bin.x << shift), bin.y);
    }
    return state;
}
