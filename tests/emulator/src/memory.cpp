// Memory, and copies. An allocation ends where a range of unreadable pages begins, and starts full of NaN.

#include <sys/mman.h>

#include <cstring>
#include <map>
#include <vector>

#include "builds.h"
#include "driver.h"

namespace emulator {
namespace {

constexpr size_t PAGE = 4096, GUARD = 16 << 20, ALIGNMENT = 16;

size_t round_up(size_t bytes, size_t unit) {
    return (bytes + unit - 1) / unit * unit;
}

class Heap {
    std::map<char*, size_t> sizes;

public:
    size_t used = 0;

    Code allocate(char** address, size_t bytes) {
        if (bytes == 0) return INVALID_VALUE;
        const size_t pages = round_up(bytes, PAGE);
        char* region = (char*)mmap(nullptr, pages + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (region == MAP_FAILED || mprotect(region + GUARD, pages, PROT_READ | PROT_WRITE) != 0) return OUT_OF_MEMORY;
        std::memset(region + GUARD, 0xff, pages);
        *address = region + GUARD + pages - round_up(bytes, ALIGNMENT);
        sizes[*address] = bytes;
        used += bytes;
        objects++;
        return SUCCESS;
    }

    Code free(char* address) {
        if (!sizes.count(address)) return INVALID_VALUE;
        const size_t bytes = sizes.extract(address).mapped(), pages = round_up(bytes, PAGE);
        munmap(address + round_up(bytes, ALIGNMENT) - pages - GUARD, pages + 2 * GUARD);
        used -= bytes;
        objects--;
        return SUCCESS;
    }

    bool holds(char* address, size_t bytes) const {
        auto after = sizes.upper_bound(address);
        return after != sizes.begin() && (--after, address + bytes <= after->first + after->second);
    }
};

Heap card, pinned;

Code copy_later(const Heap& into, char* to, const Heap& out_of, char* from, size_t bytes, Stream* stream) {
    if (!into.holds(to, bytes) || !out_of.holds(from, bytes)) return INVALID_VALUE;
    or_default(stream).waiting.push_back([=] { std::memcpy(to, from, bytes); });
    return SUCCESS;
}

}  // namespace

extern "C" {

Code cuMemAlloc_v2(char** address, size_t bytes) {
    IN_CONTEXT();
    if (card.used + bytes > size_t(setting("EMULATOR_MEMORY", 16l << 30))) return OUT_OF_MEMORY;
    return card.allocate(address, bytes);
}

Code cuMemGetInfo_v2(size_t* free, size_t* total) {
    IN_CONTEXT();
    *total = setting("EMULATOR_MEMORY", 16l << 30);
    *free = *total - card.used;
    return SUCCESS;
}

Code cuMemFree_v2(char* address) {
    IN_CONTEXT();
    finish_all_streams();
    return card.free(address);
}

Code cuMemHostAlloc(char** address, size_t bytes, unsigned) {
    IN_CONTEXT();
    return pinned.allocate(address, bytes);
}

Code cuMemFreeHost(char* address) {
    IN_CONTEXT();
    return pinned.free(address);
}

// This and the next may return before they are done, as the real ones may.
Code cuMemsetD8_v2(char* address, unsigned char byte, size_t bytes) {
    IN_CONTEXT();
    if (!card.holds(address, bytes)) return INVALID_VALUE;
    or_default(nullptr).waiting.push_back([=] { std::memset(address, byte, bytes); });
    return SUCCESS;
}

Code cuMemcpyHtoD_v2(char* to, const char* from, size_t bytes) {
    IN_CONTEXT();
    if (!card.holds(to, bytes)) return INVALID_VALUE;
    std::vector<char> staged(from, from + bytes);
    or_default(nullptr).waiting.push_back([=, staged = std::move(staged)] { std::memcpy(to, staged.data(), bytes); });
    return SUCCESS;
}

Code cuMemcpyHtoDAsync_v2(char* to, char* from, size_t bytes, Stream* stream) {
    IN_CONTEXT();
    return copy_later(card, to, pinned, from, bytes, stream);
}

Code cuMemcpyDtoHAsync_v2(char* to, char* from, size_t bytes, Stream* stream) {
    IN_CONTEXT();
    return copy_later(pinned, to, card, from, bytes, stream);
}

Code cuMemcpyDtoDAsync_v2(char* to, char* from, size_t bytes, Stream* stream) {
    IN_CONTEXT();
    return copy_later(card, to, card, from, bytes, stream);
}
}

}  // namespace emulator
