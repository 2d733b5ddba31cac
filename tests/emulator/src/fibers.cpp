// The threads of a block, as fibers.
//
// A fiber runs until it has to wait, and the one that was released last goes next. So a warp gets as far ahead of the
// others as its barriers let it, and with the order of warps, lanes and blocks shuffled, a missing barrier shows.

#include "fibers.h"

#include <sys/mman.h>

#include <csetjmp>
#include <csignal>
#include <cstdint>
#include <cstring>

// Saves the registers that a call must keep, and goes on from another stack. `swapcontext` makes a system call.
extern "C" void switch_stacks(void** from, void* to);
asm(R"(
.text
.type switch_stacks, @function
switch_stacks:
    .irp register, rbp, rbx, r12, r13, r14, r15
    push %\register
    .endr
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    .irp register, r15, r14, r13, r12, rbx, rbp
    pop %\register
    .endr
    pop %rax
    jmp *%rax
)");

namespace emulator {

Position position;

namespace {

constexpr unsigned MAX_THREADS = 1024;
// The odd cache lines keep the stacks' tops from sharing one set.
constexpr unsigned STACK_BYTES = (32 << 10) + 320;
constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};

template <unsigned CAPACITY>
struct Barrier {
    unsigned live, count;
    uint16_t waiting[CAPACITY];
};

struct Warp {
    Barrier<32> barrier;
    // Two, since a lane may offer again before a slower one has read.
    Lanes offers[2];
    unsigned turn;
};

alignas(2 << 20) char stacks[MAX_THREADS][STACK_BYTES];
void *saved[MAX_THREADS], *host;
Barrier<MAX_THREADS> block;
Warp warps[MAX_THREADS / 32];
uint16_t ready[MAX_THREADS];
unsigned ready_count;

const Entry* running;
void* const* arguments;
thread_local sigjmp_buf* recovery;
struct sigaction earlier_actions[NSIG];

unsigned random_below(unsigned count) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 32) * count >> 32;
}

template <unsigned CAPACITY>
bool release_if_full(Barrier<CAPACITY>& barrier) {
    if (barrier.count == 0 || barrier.count < barrier.live) return false;
    for (unsigned index = 0; index < barrier.count; index++) {
        const unsigned other = ready_count + random_below(index + 1);
        ready[ready_count + index] = ready[other];
        ready[other] = barrier.waiting[index];
    }
    ready_count += barrier.count;
    barrier.count = 0;
    return true;
}

void run_next(void** from) {
    if (ready_count == 0) return switch_stacks(from, host);
    position.member = ready[--ready_count];
    if (from != &saved[position.member]) switch_stacks(from, saved[position.member]);
}

void start_fiber() {
    running->run(arguments);
    Warp& warp = warps[position.member / 32];
    warp.barrier.live--;
    block.live--;
    release_if_full(block);
    warp.turn ^= release_if_full(warp.barrier);
    run_next(&saved[position.member]);
}

// False if threads are left waiting for one another.
bool run_block(unsigned threads) {
    std::memset(running->shared, 0xff, running->shared_end - running->shared);
    block.live = block.count = threads;
    for (unsigned thread = 0; thread < threads; thread++) {
        // Six registers and a return address, which leaves the stack aligned as after a call.
        saved[thread] = stacks[thread] + STACK_BYTES - 64;
        static_cast<void**>(saved[thread])[6] = reinterpret_cast<void*>(start_fiber);
        block.waiting[thread] = thread;
        warps[thread / 32].barrier.live = thread % 32 + 1;
        warps[thread / 32].barrier.count = 0;
    }
    ready_count = 0;
    release_if_full(block);
    run_next(&host);
    return block.live == 0;
}

void on_signal(int signal) {
    if (recovery) siglongjmp(*recovery, signal);
    // It is the host's own fault, which happens again on return.
    sigaction(signal, &earlier_actions[signal], nullptr);
}

bool set_up() {
    struct sigaction action = {};
    action.sa_handler = on_signal;
    action.sa_flags = SA_ONSTACK | SA_NODEFER;
    for (int signal : SIGNALS) sigaction(signal, &action, &earlier_actions[signal]);
    // Every switch touches another stack, so with small pages most would miss the TLB.
    madvise(stacks, sizeof stacks, MADV_HUGEPAGE);
    return true;
}

}  // namespace

void sync_block() {
    block.waiting[block.count++] = position.member;
    release_if_full(block);
    run_next(&saved[position.member]);
}

const Lanes& exchange(const void* words, unsigned count) {
    Warp& warp = warps[position.member / 32];
    Lanes& offers = warp.offers[warp.turn];
    for (unsigned word = 0; word < count; word++) offers[lane()][word] = static_cast<const unsigned*>(words)[word];
    warp.barrier.waiting[warp.barrier.count++] = position.member;
    warp.turn ^= release_if_full(warp.barrier);
    run_next(&saved[position.member]);
    return offers;
}

const char* launch(const Entry& entry, unsigned blocks, unsigned threads, void* const* parameters) {
    [[maybe_unused]] static const bool is_set_up = set_up();
    running = &entry;
    arguments = parameters;
    sigjmp_buf here;
    if (const int signal = sigsetjmp(here, 0)) {
        recovery = nullptr;
        return signal == SIGILL   ? "an index out of bounds, or a misaligned access"
               : signal == SIGFPE ? "a division by zero"
                                  : "an access outside any buffer";
    }
    recovery = &here;
    const unsigned first = random_below(blocks), backwards = random_below(2);
    bool finished = true;
    for (unsigned index = 0; index < blocks && finished; index++) {
        position = {0, (first + (backwards ? blocks - index : index)) % blocks, blocks};
        finished = run_block(threads);
    }
    recovery = nullptr;
    return finished ? nullptr : "threads that wait at different barriers";
}

}  // namespace emulator
