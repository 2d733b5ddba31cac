// The instructions that feed and run tensor cores. Turing lacks the larger shapes, and asynchronous copies.
//
// In an `mma` A has 16 rows and B has 8 columns. Each register has 4 bytes of a row or a column. Lane `4 r + c` gets the
// sums of rows `r` and `r + 8`, each for columns `2 c` and `2 c + 1`.

FUNCTION uint shared_address(const void* place) {
    return uint(__cvta_generic_to_shared(place));
}

// Four matrices of 8 rows of 16 bytes. Each lane says where one row is, eight lanes for each matrix.
FUNCTION Words load_matrices(const Words* row) {
    Words words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
    return words;
}

FUNCTION Words load_transposed(const Words* row) {
    Words words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
    return words;
}

// 16 halves deep.
FUNCTION void mma(float* d, Words a, uint b0, uint b1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    UNROLL for (uint i = 0; i < 2; i++) {
        const uint b = i == 0 ? b0 : b1;
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
            : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(b));
    }
#endif
}

// 16 bytes deep.
FUNCTION void half_mma(int* d, uint a0, uint a1, uint b) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
        : "r"(a0), "r"(a1), "r"(b));
#else
    UNROLL for (uint i = 0; i < 2; i++) {
        const uint a = i == 0 ? a0 : a1;
        asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+r"(d[2 * i]), "+r"(d[2 * i + 1])
            : "r"(a), "r"(b));
    }
#endif
}

// 32 bytes deep.
FUNCTION void mma(int* d, Words a, uint b0, uint b1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    half_mma(d, a[0], a[1], b0);
    half_mma(d, a[2], a[3], b1);
#endif
}

#if __CUDA_ARCH__ >= 800
// The first `bytes` of sixteen, and then zeros.
FUNCTION void start_copy(Words* into, const Words* from, uint bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" : : "r"(shared_address(into)), "l"(from), "r"(bytes) : "memory");
}

FUNCTION void start_copy(Pair* into, const Pair* from) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" : : "r"(shared_address(into)), "l"(from) : "memory");
}

// For this thread's own. Others see them after the next barrier.
FUNCTION void wait_for_copies() {
    asm volatile("cp.async.wait_all;" : : : "memory");
}
#else
#include "copies.h"
#endif
