#include "prelude.h"
#include "attention.h"

kernel void attention(constant Arguments& arguments [[buffer(0)]],
                      constant Step* current [[buffer(1)]],
                      device const Words* queries [[buffer(2)]],
                      device const Words* keys [[buffer(3)]],
                      device const Words* values [[buffer(4)]],
                      device const uint* mask [[buffer(5)]],
                      device float* partials [[buffer(6)]],
                      device uint* output [[buffer(7)]],
                      uint3 id [[threadgroup_position_in_grid]],
                      uint3 grid [[threadgroups_per_grid]],
                      uint member [[thread_index_in_threadgroup]]) {
    threadgroup Shared shared;
    attend(arguments, current, queries, keys, values, mask, partials, output, shared, id.y * grid.x + id.x, member);
}
