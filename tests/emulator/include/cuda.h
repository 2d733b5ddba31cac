// The parts of CUDA C that our kernels use, as NVRTC has them without any header.
#pragma once

#include "emulator.h"
#include "ptx.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ EMULATOR_SHARED

struct Dimension {
    unsigned x;
};

#define threadIdx (Dimension{emulator::position.member})
#define blockIdx (Dimension{emulator::position.block})
#define gridDim (Dimension{emulator::position.blocks})

extern "C" {
float expf(float), logf(float), sinf(float), cosf(float), tanhf(float), sqrtf(float), fabsf(float), floorf(float);
float rintf(float), fmodf(float, float), fmaf(float, float, float);
}

inline float __expf(float x) { return expf(x); }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }

// For floats, a NaN loses to a number.
inline float min(float a, float b) { return a < b || b != b ? a : b; }
inline float max(float a, float b) { return a > b || b != b ? a : b; }
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline unsigned min(unsigned a, unsigned b) { return a < b ? a : b; }
inline unsigned max(unsigned a, unsigned b) { return a > b ? a : b; }

inline float __uint_as_float(unsigned bits) { return emulator::bits_as<float>(bits); }
inline float __int_as_float(int bits) { return emulator::bits_as<float>(bits); }
inline unsigned __float_as_uint(float x) { return emulator::bits_as<unsigned>(x); }
inline int __float_as_int(float x) { return emulator::bits_as<int>(x); }

// These saturate, and give 0 for a NaN.
inline unsigned __float2uint_rz(float x) { return x >= 0x1p32f ? ~0u : x > 0.0f ? unsigned(x) : 0; }
inline int __float2int_rz(float x) {
    return x >= 0x1p31f ? 0x7fffffff : x < -0x1p31f ? ~0x7fffffff : x == x ? int(x) : 0;
}

inline unsigned long __cvta_generic_to_shared(const void* place) { return (const char*)place - __start_shared_memory; }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    const unsigned long long bytes = (unsigned long long)high << 32 | low;
    unsigned result = 0;
#pragma GCC unroll 4
    for (unsigned i = 0; i < 4; i++) result |= unsigned(bytes >> (8 * (selector >> (4 * i) & 7)) & 255) << (8 * i);
    return result;
}

inline int __dp4a(int a, int b, int sum) {
#pragma GCC unroll 4
    for (unsigned shift = 0; shift < 32; shift += 8) sum += (signed char)(a >> shift) * (signed char)(b >> shift);
    return sum;
}

inline void __syncthreads() { emulator::sync_block(); }
// Blocks run one after another.
inline void __threadfence() {}

template <class T>
inline T __shfl_xor_sync(unsigned lanes, T own, unsigned mask) {
    if (lanes != ~0u || mask > 31) __builtin_trap();
    return emulator::from_lane(own, emulator::lane() ^ mask);
}

// One thread runs at a time, so every operation is atomic.
inline unsigned atomicExch(unsigned* place, unsigned value) {
    const unsigned old = *place;
    *place = value;
    return old;
}
inline unsigned atomicAdd(unsigned* place, unsigned term) { return atomicExch(place, *place + term); }
inline int atomicMax(int* place, int value) { return atomicExch((unsigned*)place, max(*place, value)); }
inline unsigned atomicOr(unsigned* place, unsigned bits) { return atomicExch(place, *place | bits); }
