// Chooses a column's experts and weighs them. Each expert finds its own rank, so nothing is sorted.

#include "parts/kernel"
#include "parts/sum"
@bind var<storage, read_write> logits: array<f32>;
@bind var<storage, read_write> experts: array<u32>;
@bind var<storage, read_write> weights: array<f32>;

const THREADS = 256u;
const COUNT = {{ logits.width }}u;
const STRIDE = {{ logits.stride }}u;
const USED = {{ used }}u;
// Whether the softmax is over the chosen experts alone.
const IS_NORMALIZED = {{ normalized | lower }};

var<workgroup> scratch: array<vec4<f32>, THREADS>;
var<workgroup> keys: array<i32, COUNT>;
var<workgroup> chosen: array<f32, USED>;

fn run(row: u32, thread: u32) {
    if row >= current.columns {
        return;
    }
    let first = row * STRIDE;
    for (var expert = thread; expert < COUNT; expert += THREADS) {
        // Integers in the floats' order. Even NaN has a rank then, so every choice is a real expert.
        let bits = bitcast<i32>(logits[first + expert]);
        keys[expert] = bits ^ ((bits >> 31u) & 0x7fffffff);
    }
    workgroupBarrier();
    for (var expert = thread; expert < COUNT; expert += THREADS) {
        var rank = 0u;
        for (var other = 0u; other < COUNT; other++) {
            rank += u32(keys[other] > keys[expert] || (keys[other] == keys[expert] && other < expert));
        }
        if rank < USED {
            experts[row * 32u + rank] = expert;
            chosen[rank] = logits[first + expert];
        }
    }
    workgroupBarrier();
    var total = 0.0;
    for (var index = thread; index < select(COUNT, USED, IS_NORMALIZED); index += THREADS) {
        total += exp(select(logits[first + index], chosen[index % USED], IS_NORMALIZED) - chosen[0]);
    }
    total = team_sum(total, thread, THREADS);
    if thread < USED {
        weights[row * 32u + thread] = exp(chosen[thread] - chosen[0]) / total;
    }
}
