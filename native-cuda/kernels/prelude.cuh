// What the kernels in `shaders/simt` need of CUDA.

#include "halves.cuh"

#define UNROLL _Pragma("unroll")
#define UNROLL_FOUR _Pragma("unroll 4")
#define ROLLED _Pragma("unroll 1")
#define DEVICE
#define CONSTANT const
#define SHARED
#define THREAD
#define ALL_LANES 0xffffffffu

// Aligned, so that one instruction loads it.
template <class T>
struct alignas(16) Four {
    T at[4];
    __device__ __forceinline__ T& operator[](uint index) { return at[index]; }
    __device__ __forceinline__ T operator[](uint index) const { return at[index]; }
};

typedef Four<uint> Words;
typedef Four<float> Quad;

FUNCTION float from_bits(uint bits) {
    return __uint_as_float(bits);
}

FUNCTION uint to_bits(float x) {
    return __float_as_uint(x);
}

FUNCTION float fused(float a, float b, float c) {
    return fmaf(a, b, c);
}

FUNCTION float exponential(float x) {
    return expf(x);
}

FUNCTION float inverse_root(float x) {
    return rsqrtf(x);
}

// The byte becomes the low bits of 2²³, since a conversion from an integer runs at a quarter of the rate.
FUNCTION float byte_less(uint word, uint index, int zero) {
    return from_bits(__byte_perm(word, 0x4b000000u, 0x7440u | index)) - float(0x800000 + zero);
}

// The high bytes of the 16-bit lanes of two words, in turn.
FUNCTION uint high_bytes(uint even, uint odd) {
    return __byte_perm(even, odd, 0x7351u);
}

// Replaces each byte of `codes` with that one of the table's sixteen.
FUNCTION uint look_up(Words table, uint codes) {
    const uint nibbles = __byte_perm(codes | codes >> 4, 0, 0x4420u), within = nibbles & 0x7777u;
    const uint low = __byte_perm(table[0], table[1], within), high = __byte_perm(table[2], table[3], within);
    return __byte_perm(low, high, 0x3210u | (nibbles >> 1 & 0x4444u));
}

FUNCTION int dot_bytes(uint a, uint b, int sum) {
    return __dp4a(int(a), int(b), sum);
}

// The sum over 8, 16 or 32 neighbouring lanes.
FUNCTION float team_sum(float x, uint lanes) {
    UNROLL for (uint mask = 1; mask < 32; mask *= 2) {
        if (mask < 8 || mask < lanes) x += __shfl_xor_sync(ALL_LANES, x, mask);
    }
    return x;
}

FUNCTION float warp_max(float x) {
    UNROLL for (uint mask = 1; mask < 32; mask *= 2) x = max(x, __shfl_xor_sync(ALL_LANES, x, mask));
    return x;
}

FUNCTION uint warp_ballot(bool vote) {
    return __ballot_sync(ALL_LANES, vote);
}

FUNCTION void sync_warp() {
    __syncwarp();
}

FUNCTION void sync_group() {
    __syncthreads();
}
