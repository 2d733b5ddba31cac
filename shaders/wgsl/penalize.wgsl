// Applies the biases and the penalties to a page of logits, and sums the page up.
// `parts/sampling` has the whole plan.

#include "parts/kernel"
#include "parts/sampling"
@bind var<storage, read_write> logits: array<vec4<f32>>;
@bind var<storage, read> history: array<u32>;
// For each slot, tokens with the bits of their biases.
@bind var<storage, read> biases: array<vec2<u32>>;

const LOGIT_QUADS = {{ logits.stride // 4 }}u;
const MAX_BIASES = {{ max_biases }}u;
// This bit of a token's mark says that the repetition penalty sees it. Those below count how often it is in the reply.
const IN_WINDOW = 0x80000000u;

// A word for each token of the page. Any thread writes to it, and the thread that has the token's logit reads it.
var<workgroup> marks: array<atomic<u32>, PAGE>;

fn clear_marks(thread: u32) {
    for (var lane = 0u; lane < 4u; lane++) {
        atomicStore(&marks[4u * thread + lane], 0u);
    }
    workgroupBarrier();
}

fn own_marks(thread: u32) -> vec4<u32> {
    workgroupBarrier();
    var own = vec4(0u);
    for (var lane = 0u; lane < 4u; lane++) {
        own[lane] = atomicLoad(&marks[4u * thread + lane]);
    }
    return own;
}

fn biased(quad: vec4<f32>, settings: Output, page: u32, thread: u32) -> vec4<f32> {
    let slot = current.items[settings.column].column.slot;
    clear_marks(thread);
    for (var index = thread; index < settings.biases; index += THREADS) {
        let bias = biases[slot * MAX_BIASES + index];
        if bias.x / PAGE == page {
            atomicStore(&marks[bias.x % PAGE], bias.y);
        }
    }
    return quad + bitcast<vec4<f32>>(own_marks(thread));
}

fn penalized(quad: vec4<f32>, settings: Output, page: u32, thread: u32) -> vec4<f32> {
    let column = current.items[settings.column].column;
    let repetition = settings.repetition_penalty;
    let start = select(min(settings.repetition_start, settings.reply_start), settings.reply_start, repetition == 1.0);
    clear_marks(thread);
    for (var position = start + thread; position <= column.cache_index; position += THREADS) {
        let token = history[column.slot * HISTORY_LENGTH + position];
        if token / PAGE != page {
            continue;
        }
        if position >= settings.repetition_start {
            atomicOr(&marks[token % PAGE], IN_WINDOW);
        }
        if position >= settings.reply_start {
            atomicAdd(&marks[token % PAGE], 1u);
        }
    }
    let own = own_marks(thread);
    let scaled = select(quad, select(quad * repetition, quad / repetition, quad > vec4(0.0)), own >= vec4(IN_WINDOW));
    let counts = own & vec4(IN_WINDOW - 1u);
    let penalty = vec4<f32>(counts) * settings.frequency_penalty + settings.presence_penalty;
    return select(scaled, scaled - penalty, counts != vec4(0u));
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
    if settings.biases > 0u {
        quad = biased(quad, settings, page, thread);
    }
    if settings.repetition_penalty != 1.0 || settings.presence_penalty != 0.0 || settings.frequency_penalty != 0.0 {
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
