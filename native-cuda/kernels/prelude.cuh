// What the kernels in `shaders/simt` need of CUDA.

#include "halves.cuh"

#define UNROLL_FOUR _Pragma("unroll 4")
#define ROLLED _Pragma("unroll 1")
#define DEVICE
#define CONSTANT const
#define SHARED
#define THREAD
#define ALL_LANES 0xffffffffu

// Aligned, so that one instruction loads it.
template <class T, uint COUNT>
struct alignas(4 * COUNT) Several {
    T at[COUNT];
    __device__ __forceinline__ T& operator[](uint index) { return at[index]; }
    __device__ __forceinline__ T operator[](uint index) const { return at[index]; }
};

typedef Several<uint, 2> Pair;
typedef Several<uint, 4> Words;
typedef Several<float, 4> Quad;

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

// For weights that are rounded to f16 anyway.
FUNCTION float quick_exponential(float x) {
    return __expf(x);
}

// The integer nearest to a small product. At 1.5 × 2²³ a float has no fraction.
FUNCTION float nearest_product(float a, float b) {
    return fused(a, b, 12582912.0f) - 12582912.0f;
}

// Each byte less `zero`. It becomes the low bits of 2²³, since a conversion from an integer runs at a quarter of the rate.
FUNCTION Quad floats_of_bytes(uint word, int zero) {
    Quad floats;
    UNROLL for (uint i = 0; i < 4; i++) floats[i] = from_bits(__byte_perm(word, 0x4b000000u, 0x7440u | i)) - float(0x800000 + zero);
    return floats;
}

// The high bytes of the 16-bit lanes of two words, in turn.
FUNCTION uint high_bytes(uint even, uint odd) {
    return __byte_perm(even, odd, 0x7351u);
}

// Replaces each of the four lowest nibbles with that one of the table's sixteen bytes.
FUNCTION uint look_up_nibbles(Words table, uint nibbles) {
    const uint within = nibbles & 0x7777u;
    const uint low = __byte_perm(table[0], table[1], within), high = __byte_perm(table[2], table[3], within);
    return __byte_perm(low, high, 0x3210u | (nibbles >> 1 & 0x4444u));
}

// The table's byte for the low nibble of each byte of `word`, or for the high one. The two calls share their look-ups.
FUNCTION uint look_up(Words table, uint word, bool is_high) {
    return __byte_perm(look_up_nibbles(table, word), look_up_nibbles(table, word >> 16), is_high ? 0x7531u : 0x6420u);
}

FUNCTION int dot_bytes(uint a, uint b, int sum) {
    return __dp4a(int(a), int(b), sum);
}

FUNCTION float shuffle_xor(float x, uint mask) {
    return __shfl_xor_sync(ALL_LANES, x, mask);
}

FUNCTION void sync_group() {
    __syncthreads();
}
