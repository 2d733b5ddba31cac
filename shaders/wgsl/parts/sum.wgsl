// Sums across threads. The kernel defines `scratch`, with at least a quad for each thread.

// The sum over this thread's team, a power of two of neighbours. Afterwards `scratch` is free again.
fn team_sum(term: f32, thread: u32, team: u32) -> f32 {
    var sum = term;
#if features.subgroup_lanes > 1
    for (var level = 0u; level < 7u; level++) {
        if (1u << level) < min(SUBGROUP, team) {
            sum += subgroupShuffleXor(sum, 1u << level);
        }
    }
#endif
    // Each round adds up to eight neighbouring sums.
    for (var span = SUBGROUP; span < team; span *= 8u) {
        scratch[thread] = vec4(sum);
        workgroupBarrier();
        let reach = min(8u * span, team);
        sum = 0.0;
        for (var other = 0u; other < reach; other += span) {
            sum += scratch[(thread & ~(reach - 1u)) + other].x;
        }
        workgroupBarrier();
    }
    return sum;
}
