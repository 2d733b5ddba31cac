// What the kernels in `simt` need of Metal. A warp is a SIMD-group, which has 32 lanes on Apple's GPUs.

// wgpu cannot turn fast maths off, which may round one variant of a kernel unlike another. Newer compilers let us.
#if __METAL_VERSION__ >= 320
#pragma METAL fp math_mode(safe)
#pragma METAL fp contract(off)
#endif

using namespace metal;

#define FUNCTION static inline __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")
#define DEVICE device
#define CONSTANT constant
#define SHARED threadgroup
#define THREAD thread

typedef uint2 Pair;
typedef uint4 Words;
typedef float4 Quad;
typedef simdgroup_matrix<half, 8, 8> Halves;
typedef simdgroup_matrix<float, 8, 8> Floats;

FUNCTION float from_bits(uint bits) {
    return as_type<float>(bits);
}

FUNCTION uint to_bits(float x) {
    return as_type<uint>(x);
}

// Of the low 16 bits.
FUNCTION float from_half(uint bits) {
    return float(as_type<half>(ushort(bits)));
}

FUNCTION uint to_halves(float low, float high) {
    return uint(as_type<ushort>(half(low))) | uint(as_type<ushort>(half(high))) << 16;
}

FUNCTION float fused(float a, float b, float c) {
    return fma(a, b, c);
}

FUNCTION float exponential(float x) {
    return exp(max(x, -120.0f));
}

FUNCTION float inverse_root(float x) {
    return rsqrt(x);
}

FUNCTION float quick_exponential(float x) {
    return exponential(x);
}

// The integer nearest to a small product. At 1.5 × 2²³ a float has no fraction, but fast maths would cancel that out.
FUNCTION float nearest_product(float a, float b) {
#if __METAL_VERSION__ >= 320
    return fused(a, b, 12582912.0f) - 12582912.0f;
#else
    return rint(a * b);
#endif
}

// Each byte less `zero`. Two at a time become the low bits of the half 1024, since Apple's GPUs convert integers at a
// quarter of the rate and halves for nothing.
FUNCTION Quad floats_of_bytes(uint word, int zero) {
    const uint even = (word & 0x00ff00ffu) | 0x64006400u;
    const uint odd = (word >> 8 & 0x00ff00ffu) | 0x64006400u;
    Quad floats;
    UNROLL for (uint i = 0; i < 4; i++) floats[i] = from_half((i % 2 == 0 ? even : odd) >> (i / 2 * 16)) - float(1024 + zero);
    return floats;
}

// The high bytes of the 16-bit lanes of two words, in turn.
FUNCTION uint high_bytes(uint even, uint odd) {
    return (even >> 8 & 0x00ff00ffu) | (odd & 0xff00ff00u);
}

// The table's byte for the low nibble of each byte of `nibbles`, or for the high one.
FUNCTION uint look_up(Words table, uint nibbles, bool is_high) {
    const uint codes = is_high ? nibbles >> 4 : nibbles;
    uint found = 0;
    UNROLL for (uint shift = 0; shift < 32; shift += 8) {
        const uint code = codes >> shift;
        const uint word = code & 8 ? (code & 4 ? table[3] : table[2]) : (code & 4 ? table[1] : table[0]);
        found |= (word >> (code % 4 * 8) & 255) << shift;
    }
    return found;
}

FUNCTION float shuffle_xor(float x, uint mask) {
    return simd_shuffle_xor(x, ushort(mask));
}

FUNCTION Floats no_sums() {
    return make_filled_simdgroup_matrix<float, 8, 8>(0.0f);
}

FUNCTION void sync_warp() {
    simdgroup_barrier(mem_flags::mem_threadgroup);
}

FUNCTION void sync_group() {
    threadgroup_barrier(mem_flags::mem_threadgroup);
}

#include "copies.h"
