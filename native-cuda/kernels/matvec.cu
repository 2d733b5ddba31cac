#include "prelude.cuh"
#include "matvec.h"

#define DECODES_TO_FLOATS (!IS_DENSE && INPUT != Q8)

// The registers that a thread may have. Left to choose, ptxas spills a few to fit one more block.
#if DECODES_TO_FLOATS && CODES == CODES_BASE3
#define REGISTERS 255
#elif DECODES_TO_FLOATS && COLUMNS > 2
#define REGISTERS 168
#elif CODES == CODES_BASE3 && COLUMNS == 4
// Hopper's code alone does not fit in 128.
#define REGISTERS (__CUDA_ARCH__ == 900 ? 168 : 128)
#else
#define REGISTERS 128
#endif

extern "C" __global__ void __launch_bounds__(THREADS, 65536 / REGISTERS / THREADS)
    matvec(const Arguments arguments,
           const Step* __restrict__ current,
           const Words* __restrict__ weights,
           const uint* __restrict__ codebook,
           const Words* __restrict__ input,
           const Words* __restrict__ norm_weight,
           const uint* __restrict__ experts,
           const float* __restrict__ affine,
           const uint* __restrict__ residual,
           uint* __restrict__ output) {
    __shared__ Shared shared;
    const Operands operands = {{weights, codebook}, input, norm_weight};
    const Results results = {affine, residual, output};
    multiply(arguments, current, operands, experts, results, shared, blockIdx.x, threadIdx.x);
}
