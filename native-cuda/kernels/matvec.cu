#include "prelude.cuh"
#include "matvec.h"

// Left to choose how many blocks share a multiprocessor, ptxas spills a register or two to fit one more.
#define BLOCKS (COLUMNS == 1 ? 4 : INPUT == Q8 ? 3 : 2)

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    matvec(const Arguments arguments,
           const Words* __restrict__ weights,
           const Words* __restrict__ input,
           const Words* __restrict__ norm_weight,
           const uint* __restrict__ experts,
           const float* __restrict__ bias,
           const uint* __restrict__ residual,
           uint* __restrict__ output) {
    __shared__ Shared shared;
    const Results results = {bias, residual, output};
    multiply(arguments, weights, input, norm_weight, experts, results, shared, blockIdx.x, threadIdx.x);
}
