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

#if __CUDA_ARCH__ >= 800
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
