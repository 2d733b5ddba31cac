#include "prelude.h"
#include "matvec.h"

kernel void matvec(constant Arguments& arguments [[buffer(0)]],
                   constant Step* current [[buffer(1)]],
                   device const Words* weights [[buffer(2)]],
                   device const uint* codebook [[buffer(3)]],
                   device const Words* input [[buffer(4)]],
                   device const Words* norm_weight [[buffer(5)]],
                   device const uint* experts [[buffer(6)]],
                   device const float* affine [[buffer(7)]],
                   device const uint* residual [[buffer(8)]],
                   device uint* output [[buffer(9)]],
                   uint3 id [[threadgroup_position_in_grid]],
                   uint3 grid [[threadgroups_per_grid]],
                   uint member [[thread_index_in_threadgroup]]) {
    threadgroup Shared shared;
    const Operands operands = {{weights, codebook}, input, norm_weight};
    const Results results = {affine, residual, output};
    multiply(arguments, current, operands, experts, results, shared, id.y * grid.x + id.x, member);
}
