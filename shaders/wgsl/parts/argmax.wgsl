// The best candidate of a workgroup. Ties go to the lower index.

struct Best { score: f32, index: u32 }

const WORST = Best(-3.4e38, NONE);

var<workgroup> candidates: array<Best, THREADS>;

fn better(a: Best, b: Best) -> Best {
    let second = b.score > a.score || (b.score == a.score && b.index < a.index);
    return Best(select(a.score, b.score, second), select(a.index, b.index, second));
}

fn argmax(own: Best, thread: u32) -> Best {
    candidates[thread] = own;
    for (var stride = THREADS / 4u; stride > 0u; stride /= 4u) {
        workgroupBarrier();
        if thread < stride {
            let first = better(candidates[thread], candidates[thread + stride]);
            candidates[thread] = better(first, better(candidates[thread + 2u * stride], candidates[thread + 3u * stride]));
        }
    }
    return workgroupUniformLoad(&candidates[0]);
}
