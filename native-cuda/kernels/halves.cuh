// Conversions of f16, in PTX because NVRTC comes without `cuda_fp16.h`.

#define FUNCTION static __device__ __forceinline__
#define UNROLL _Pragma("unroll")

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;

// Of the low 16 bits.
FUNCTION float from_half(uint bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(ushort(bits)));
    return x;
}

FUNCTION uint to_half(float x) {
    ushort bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

FUNCTION uint to_halves(float low, float high) {
    return to_half(low) | to_half(high) << 16;
}
