// Applies the repetition penalty to a page of logits, and sums the page up. `parts/sampling` has the whole plan.

#include "parts/kernel"
#include "parts/sampling"
@bind var<storage, read_write> logits: array<vec4<f32>>;
@bind var<storage, read> history: array<u32>;

const LOGIT_QUADS = {{ logits.stride // 4 }}u;

// A bit for each token of the page.
var<workgroup> seen: array<atomic<u32>, 32>;

fn penalized(quad: vec4<f32>, settings: Output, page: u32, thread: u32) -> vec4<f32> {
    let column = current.items[settings.column].column;
    if thread < 32u {
        atomicStore(&seen[thread], 0u);
    }
    workgroupBarrier();
    for (var position = thread; position <= column.cache_index; position += THREADS) {
        let token = history[column.slot * HISTORY_LENGTH + position];
        if token / PAGE == page {
            atomicOr(&seen[token / 32u % 32u], 1u << (token % 32u));
        }
    }
    workgroupBarrier();
    let bits = vec4(atomicLoad(&seen[thread / 8u]) >> (thread % 8u * 4u)) & vec4(1u, 2u, 4u, 8u);
    return select(quad, select(quad * settings.penalty, quad / settings.penalty, quad > vec4(0.0)), bits != vec4(0u));
}

fn run(group: u32, thread: u32) {
    let row = group / PAGES;
    let page = group % PAGES;
    if row >= current.outputs {
        return;
    }
    let settings = current.items[row].output;
    let first = page * PAGE + 4u * thread;
    var quad = logits[row * LOGIT_QUADS + min(first / 4u, LOGIT_QUADS - 1u)];
    let is_finite = (bitcast<vec4<u32>>(quad) & vec4(0x7f800000u)) != vec4(0x7f800000u);
    if settings.penalty != 1.0 {
        quad = penalized(quad, settings, page, thread);
    }
    // A logit that is not finite wins, with no token.
    let tokens = select(vec4(NONE), first + vec4(0u, 1u, 2u, 3u), is_finite);
    quad = select(vec4(-WORST.score), quad, is_finite);
    quad = select(vec4(WORST.score), quad, first + vec4(0u, 1u, 2u, 3u) < vec4(VOCABULARY));
    scores[group * THREADS + thread] = quad;

    var best = WORST;
    for (var lane = 0u; lane < 4u; lane++) {
        best = better(best, Best(quad[lane], tokens[lane]));
    }
    best = argmax(best, thread);
    var odds = 0.0;
    if settings.temperature > 0.0 && settings.top_p < 1.0 {
        for (var lane = 0u; lane < 4u; lane++) {
            odds += exp(-distance_of(row, best.score, quad[lane]));
        }
        odds = team_sum(odds, thread, THREADS);
    }
    if thread == 0u {
        summaries[row][page] = Page(best, odds, 0u, WORST);
    }
    if page == 0u {
        atomicStore(&tallies[row].bins[thread], 0u);
        atomicStore(&tallies[row].doubtful, 0u);
    }
}
