// The PTX instructions that kernels use inline. `build.py` turns each `asm` into a call of the function with the
// instruction's name, with the operands in the instruction's order, so an unknown one does not compile.
//
// Where each element of an `mma` lies follows "Matrix Fragments for mma" in NVIDIA's PTX ISA.
#pragma once

#include "emulator.h"

namespace ptx {

inline void cvt_f32_f16(float& x, unsigned short bits) { x = emulator::bits_as<_Float16>(bits); }
inline void cvt_rn_f16_f32(unsigned short& bits, float x) { bits = emulator::bits_as<unsigned short>(_Float16(x)); }

// A register has `N` neighbouring elements of a row of A or of a column of B, and four lanes have `4 N` of them.
// The lane's own sums are for the row `lane / 4`, and for that plus 8 if there are 16, and the two columns from
// `lane % 4 * 2`. `registers` has those of A, by half of the rows and then along k, and then those of B, along k.
template <class Element, unsigned HALVES, unsigned DEPTHS, class Sum>
__attribute__((no_sanitize_undefined)) inline void mma(Sum* const* sums, const Sum* starts, const unsigned* registers) {
    constexpr unsigned N = 4 / sizeof(Element), B = HALVES * DEPTHS;
    const emulator::Lanes& lanes = emulator::exchange(registers, B + DEPTHS);
    const unsigned row = emulator::lane() / 4, column = emulator::lane() % 4 * 2;
    for (unsigned i = 0; i < 2 * HALVES; i++) {
        Sum sum = starts[i];
        for (unsigned depth = 0; depth < DEPTHS; depth++) {
            for (unsigned holder = 0; holder < 4; holder++) {
                const Element* a = (const Element*)&lanes[4 * row + holder][HALVES * depth + i / 2];
                const Element* b = (const Element*)&lanes[4 * (column + i % 2) + holder][B + depth];
                for (unsigned k = 0; k < N; k++) sum += Sum(a[k]) * Sum(b[k]);
            }
        }
        *sums[i] = sum;
    }
}

inline void mma_sync_aligned_m16n8k8_row_col_f32_f16_f16_f32(float& d0, float& d1, float& d2, float& d3, unsigned a0,
                                                             unsigned a1, unsigned b0, float c0, float c1, float c2,
                                                             float c3) {
    float *const d[] = {&d0, &d1, &d2, &d3}, c[] = {c0, c1, c2, c3};
    const unsigned registers[] = {a0, a1, b0};
    mma<_Float16, 2, 1>(d, c, registers);
}

inline void mma_sync_aligned_m8n8k16_row_col_s32_s8_s8_s32(int& d0, int& d1, unsigned a0, unsigned b0, int c0, int c1) {
    int *const d[] = {&d0, &d1}, c[] = {c0, c1};
    const unsigned registers[] = {a0, b0};
    mma<signed char, 1, 1>(d, c, registers);
}

// `bytes` of shared memory, which must be aligned to their size.
inline char* shared_at(unsigned address, unsigned bytes) {
    char* const place = __start_shared_memory + address;
    if (address + bytes > __stop_shared_memory - __start_shared_memory || (unsigned long)place % bytes != 0) __builtin_trap();
    return place;
}

// Lanes `8 m` to `8 m + 7` give the rows of matrix `m`. Lane `4 r + c` gets elements `2 c` and `2 c + 1` of row `r` of
// each, or if they are transposed, of column `r`.
inline void ldmatrix(unsigned* const* registers, unsigned address, bool is_transposed) {
    const emulator::Lanes& rows = emulator::exchange(shared_at(address, 16), 4);
    const unsigned across = emulator::lane() / 4, pair = emulator::lane() % 4;
    for (unsigned matrix = 0; matrix < 4; matrix++) {
        const auto column = [&](unsigned row) { return rows[8 * matrix + row][across / 2] >> (across % 2 * 16) & 0xffff; };
        *registers[matrix] = is_transposed ? column(2 * pair) | column(2 * pair + 1) << 16 : rows[8 * matrix + across][pair];
    }
}

inline void ldmatrix_sync_aligned_m8n8_x4_shared_b16(unsigned& r0, unsigned& r1, unsigned& r2, unsigned& r3, unsigned address) {
    unsigned* const registers[] = {&r0, &r1, &r2, &r3};
    ldmatrix(registers, address, false);
}

inline void ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16(unsigned& r0, unsigned& r1, unsigned& r2, unsigned& r3,
                                                           unsigned address) {
    unsigned* const registers[] = {&r0, &r1, &r2, &r3};
    ldmatrix(registers, address, true);
}

#if __CUDA_ARCH__ >= 800
// An asynchronous copy spoils its destination at once, and fills it only when its thread waits.
struct Copies {
    unsigned count;
    struct {
        char* into;
        const char* from;
        unsigned bytes, read;
    } pending[32];
};

inline Copies& own_copies() {
    static Copies copies[256];
    return copies[emulator::position.member];
}

inline void start_copy(unsigned address, const void* from, unsigned bytes, unsigned read) {
    if ((unsigned long)from % bytes != 0 || read > bytes) __builtin_trap();
    char* const into = shared_at(address, bytes);
    for (unsigned byte = 0; byte < bytes; byte++) into[byte] = -1;
    own_copies().pending[own_copies().count++] = {into, (const char*)from, bytes, read};
}

// The size is an immediate, which `build.py` drops: the kernels copy 16 bytes with `cg`, and 8 with `ca`.
inline void cp_async_cg_shared_global(unsigned address, const void* from, unsigned read) { start_copy(address, from, 16, read); }
inline void cp_async_ca_shared_global(unsigned address, const void* from) { start_copy(address, from, 8, 8); }

inline void cp_async_wait_all() {
    for (Copies& own = own_copies(); own.count > 0; own.count--) {
        const auto& copy = own.pending[own.count - 1];
        for (unsigned byte = 0; byte < copy.bytes; byte++) copy.into[byte] = byte < copy.read ? copy.from[byte] : 0;
    }
}

inline void mma_sync_aligned_m16n8k16_row_col_s32_s8_s8_s32(int& d0, int& d1, int& d2, int& d3, unsigned a0, unsigned a1,
                                                            unsigned b0, int c0, int c1, int c2, int c3) {
    int *const d[] = {&d0, &d1, &d2, &d3}, c[] = {c0, c1, c2, c3};
    const unsigned registers[] = {a0, a1, b0};
    mma<signed char, 2, 1>(d, c, registers);
}

inline void mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32(float& d0, float& d1, float& d2, float& d3, unsigned a0,
                                                              unsigned a1, unsigned a2, unsigned a3, unsigned b0,
                                                              unsigned b1, float c0, float c1, float c2, float c3) {
    float *const d[] = {&d0, &d1, &d2, &d3}, c[] = {c0, c1, c2, c3};
    const unsigned registers[] = {a0, a1, a2, a3, b0, b1};
    mma<_Float16, 2, 2>(d, c, registers);
}

inline void mma_sync_aligned_m16n8k32_row_col_s32_s8_s8_s32(int& d0, int& d1, int& d2, int& d3, unsigned a0,
                                                            unsigned a1, unsigned a2, unsigned a3, unsigned b0,
                                                            unsigned b1, int c0, int c1, int c2, int c3) {
    int *const d[] = {&d0, &d1, &d2, &d3}, c[] = {c0, c1, c2, c3};
    const unsigned registers[] = {a0, a1, a2, a3, b0, b1};
    mma<signed char, 2, 2>(d, c, registers);
}
#endif

}  // namespace ptx
