#include "prelude.cuh"
#include "attention.h"

extern "C" __global__ void __launch_bounds__(THREADS, ROWS <= 4 ? 4 : 2)
    attention(const Arguments arguments,
              const Step* __restrict__ current,
              const Words* __restrict__ queries,
              const Words* __restrict__ keys,
              const Words* __restrict__ values,
              const uint* __restrict__ mask,
              float* __restrict__ partials,
              uint* __restrict__ output) {
    __shared__ Shared shared;
    attend(arguments, current, queries, keys, values, mask, partials, output, shared, blockIdx.x, threadIdx.x);
}
