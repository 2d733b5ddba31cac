// Chooses a column's experts and weighs them. Each expert finds its own rank, so nothing is sorted.

#include "parts/kernel"
#include "parts/functions"
#include "parts/sum"
@bind var<storage, read_write> logits: array<f32>;
@bind var<storage, read_write> experts: array<u32>;
@bind var<storage, read_write> weights: array<f32>;
#if sigmoid_epsilon
@bind var<storage, read> bias: array<f32>;
#endif

const THREADS = 256u;
const COUNT = {{ logits.width }}u;
const STRIDE = {{ logits.stride }}u;
const USED = {{ used }}u;
// Whether the chosen experts' weights sum to 1.
const IS_NORMALIZED = {{ normalized | lower }};

var<workgroup> scratch: array<vec4<f32>, THREADS>;
var<workgroup> keys: array<i32, COUNT>;
var<workgroup> chosen: array<f32, USED>;

// What an expert ranks by.
fn score_of(logit: f32, expert: u32) -> f32 {
    return {{ "apply_sigmoid(logit) + bias[expert]" if sigmoid_epsilon else "logit" }};
}

#if sigmoid_epsilon
fn chosen_weight(first: u32, thread: u32) -> f32 {
    let weight = select(0.0, apply_sigmoid(chosen[thread % USED]), thread < USED);
    let total = team_sum(weight, thread, THREADS) + {{ sigmoid_epsilon }};
    return select(weight, weight / total, IS_NORMALIZED);
}
#else
fn chosen_weight(first: u32, thread: u32) -> f32 {
    var total = 0.0;
    for (var index = thread; index < select(COUNT, USED, IS_NORMALIZED); index += THREADS) {
        total += exp(select(logits[first + index], chosen[index % USED], IS_NORMALIZED) - chosen[0]);
    }
    return exp(chosen[thread % USED] - chosen[0]) / team_sum(total, thread, THREADS);
}
#endif

fn run(row: u32, thread: u32) {
    if row >= current.columns {
        return;
    }
    let first = row * STRIDE;
    for (var expert = thread; expert < COUNT; expert += THREADS) {
        // Integers in the floats' order. Even NaN has a rank then, so every choice is a real expert.
        let bits = bitcast<i32>(score_of(logits[first + expert], expert));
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
    let weight = chosen_weight(first, thread);
    if thread < USED {
        weights[row * 32u + thread] = weight;
    }
}
