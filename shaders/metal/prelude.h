// What the kernels in `simt` need of Metal. A warp is a SIMD-group, which has 32 lanes on Apple's GPUs.

// wgpu cannot turn fast maths off, which may round one variant of a kernel unlike another. Newer compilers let us.
#if __METAL_VERSION__ >= 320
#pragma METAL fp math_mode(safe)
#pragma METAL fp contract(off)
#endif

using namespace metal;

#define FUNCTION static inline __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")
#define UNROLL_FOUR _Pragma("clang loop unroll_count(4)")
#define ROLLED _Pragma("clang loop unroll(disable)")
#define DEVICE device
#define CONSTANT constant
#define SHARED threadgroup
#define THREAD thread

typedef uint4 Words;
typedef float4 Quad;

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

FUNCTION float byte_less(uint word, uint index, int zero) {
    return float(int(word >> (8 * index) & 255) - zero);
}

// The high bytes of the 16-bit lanes of two words, in turn.
FUNCTION uint high_bytes(uint even, uint odd) {
    return (even >> 8 & 0x00ff00ffu) | (odd & 0xff00ff00u);
}

// Replaces each byte of `codes` with that one of the table's sixteen.
FUNCTION uint look_up(Words table, uint codes) {
    uint found = 0;
    UNROLL for (uint shift = 0; shift < 32; shift += 8) {
        const uint code = codes >> shift;
        const uint word = code & 8 ? (code & 4 ? table[3] : table[2]) : (code & 4 ? table[1] : table[0]);
        found |= (word >> (code % 4 * 8) & 255) << shift;
    }
    return found;
}

FUNCTION int dot_bytes(uint a, uint b, int sum) {
    UNROLL for (uint shift = 0; shift < 32; shift += 8) sum += (int(a << shift) >> 24) * (int(b << shift) >> 24);
    return sum;
}

// The sum over 8 or 32 neighbouring lanes.
FUNCTION float team_sum(float x, uint lanes) {
    if (lanes == 32) return simd_sum(x);
    UNROLL for (ushort mask = 1; mask < 8; mask *= 2) x += simd_shuffle_xor(x, mask);
    return x;
}

FUNCTION float warp_max(float x) {
    return simd_max(x);
}

FUNCTION uint warp_ballot(bool vote) {
    return uint(static_cast<simd_vote::vote_t>(simd_ballot(vote)));
}

FUNCTION void sync_warp() {
    simdgroup_barrier(mem_flags::mem_threadgroup);
}

FUNCTION void sync_group() {
    threadgroup_barrier(mem_flags::mem_threadgroup);
}
