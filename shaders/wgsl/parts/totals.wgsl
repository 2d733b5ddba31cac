// The totals of several vectors over each team of `LANES` threads. The kernel sets `slots` to their number.
//
// All threads `share` each vector and then `gather`; any may then ask for a `total`. `span` is the subgroup's size, or
// `LANES` if less. Drivers may give each variant another, so the sum is always the same tree of pairs.

#if features.subgroups
// The first four places of each subgroup hold its sum.
var<workgroup> partials: array<array<f32, THREADS>, {{ slots }}>;

// Each of the first two exchanges leaves a lane with half its components, which saves two shuffles in three.
fn share(slot: u32, term: vec4<f32>, thread: u32, span: u32) {
    let odd = (thread & 1u) != 0u;
    let pair = select(term.xz, term.yw, odd) + subgroupShuffleXor(select(term.yw, term.xz, odd), 1u);
    let upper = (thread & 2u) != 0u;
    var sum = select(pair.x, pair.y, upper) + subgroupShuffleXor(select(pair.y, pair.x, upper), 2u);
    for (var mask = 4u; mask < span; mask *= 2u) {
        sum += subgroupShuffleXor(sum, mask);
    }
    if (thread & (span - 1u)) < 4u {
        partials[slot][thread] = sum;
    }
}

fn gather(thread: u32) {
    workgroupBarrier();
}

#macro tree(first, count)
{{ "partials[slot][at + %du * span]" | format(first) if count == 1 else "(%s + %s)" | format(tree(first, count // 2) | trim, tree(first + count // 2, count // 2) | trim) }}
#endmacro
fn total(slot: u32, team: u32, component: u32, span: u32) -> f32 {
    let at = team * LANES + component;
    var sum = partials[slot][at];
#for count in [1, 2, 4, 8] if 4 * count < lanes
    if {{ count }}u * span < LANES {
        sum += {{ tree(count, count) | trim }};
    }
#endfor
    return sum;
}
#else
var<workgroup> partials: array<array<vec4<f32>, THREADS>, {{ slots }}>;

fn share(slot: u32, term: vec4<f32>, thread: u32, span: u32) {
    partials[slot][thread] = term;
}

fn gather(thread: u32) {
    workgroupBarrier();
    for (var stride = 1u; stride < LANES; stride *= 2u) {
        if (thread & (2u * stride - 1u)) == 0u {
            for (var slot = 0u; slot < {{ slots }}u; slot++) {
                partials[slot][thread] += partials[slot][thread + stride];
            }
        }
        workgroupBarrier();
    }
}

fn total(slot: u32, team: u32, component: u32, span: u32) -> f32 {
    return partials[slot][team * LANES][component];
}
#endif
