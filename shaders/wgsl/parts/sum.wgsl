// Sums across threads. The kernel defines `scratch`, with at least an f32 for each thread.

// The sum over this thread's team, a power of two of neighbours. Afterwards `scratch` is free again.
fn team_sum(term: f32, thread: u32, team: u32, subgroup: u32) -> f32 {
    let span = min(subgroup, team);
    var sum = term;
#if features.subgroups
    for (var mask = 1u; mask < span; mask *= 2u) {
        sum += subgroupShuffleXor(sum, mask);
    }
#endif
    scratch[thread] = sum;
    workgroupBarrier();
    for (var stride = span; stride < team; stride *= 2u) {
        if thread % (2u * stride) == 0u {
            scratch[thread] += scratch[thread + stride];
        }
        workgroupBarrier();
    }
    sum = scratch[thread / team * team];
    workgroupBarrier();
    return sum;
}
