// Ends every submission. The host adds up the same serials, and so learns of a submission or a write that was dropped.

#include "parts/kernel"
@bind var<storage, read_write> count: array<u32>;

const THREADS = 1u;

fn run(group: u32, thread: u32) {
    count[0] += current.serial;
}
