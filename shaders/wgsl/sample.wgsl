// Draws a token, as `Sampler` describes, and leaves it in the history for the next step. A workgroup takes one row.
//
// A token's key is the bits of its distance below the best score. Top-k and top-p each lower a limit on the
// keys, and pages whose best is past the limit are never read.

#include "parts/kernel"
#include "parts/argmax"
#include "parts/kth"
#include "parts/sum"
@bind var<storage, read> scores: array<vec4<f32>>;
@bind var<storage, read> peaks: array<Best>;
@bind var<storage, read_write> history: array<u32>;
@bind var<storage, read_write> output: array<u32>;

const THREADS = 256u;
const PAGES = {{ pages }}u;
// All the probability, in the fixed point in which atomics add it up.
const WHOLE = 0x1p31f;

var<workgroup> scratch: array<f32, THREADS>;

// Tokens count 1 each if `total` is 0, and otherwise their probability. With `peaks_only`, a page is its best.
struct Search { row: u32, best: f32, temperature: f32, limit: u32, total: f32, peaks_only: bool }

fn key_of_peak(search: Search, page: u32) -> u32 {
    return bitcast<u32>(abs(search.best - peaks[search.row * PAGES + page].score) / search.temperature);
}

// The keys of this thread's four tokens of a page, with NONE for those past the limit.
fn keys_of(search: Search, page: u32, thread: u32) -> vec4<u32> {
    let at = search.row * PAGES + page;
    if key_of_peak(search, page) > search.limit {
        return vec4(NONE);
    }
    let keys = bitcast<vec4<u32>>(abs(search.best - scores[at * THREADS + thread]) / search.temperature);
    let exists = 1024u * page + 4u * thread + vec4(0u, 1u, 2u, 3u) < vec4({{ logits.width }}u);
    return select(vec4(NONE), keys, exists & (keys <= vec4(search.limit)));
}

fn tally(search: Search, thread: u32, prefix: u32, shift: u32) {
    for (var page = thread; page < PAGES && search.peaks_only; page += THREADS) {
        count(key_of_peak(search, page), 1u, prefix, shift);
    }
    for (var page = 0u; page < PAGES && !search.peaks_only; page++) {
        let keys = keys_of(search, page, thread);
        for (var lane = 0u; lane < 4u && any(keys != vec4(NONE)); lane++) {
            if keys[lane] != NONE {
                let mass = u32(exp(-bitcast<f32>(keys[lane])) / max(search.total, 1.0) * WHOLE + 0.5);
                count(keys[lane], select(mass, 1u, search.total == 0.0), prefix, shift);
            }
        }
    }
}

fn mix_bits(seed: u32) -> u32 {
    var bits = (seed ^ (seed >> 16u)) * 0x7feb352du;
    bits = (bits ^ (bits >> 15u)) * 0x846ca68bu;
    return bits ^ (bits >> 16u);
}

fn gumbel(stream: u32, token: u32) -> f32 {
    let chance = (f32(mix_bits(stream ^ mix_bits(token)) >> 9u) + 0.5) * 0x1p-23f;
    // Unlikely tokens win just where the chance is near 1, and there `log` has no relative accuracy.
    let rest = 1.0 - chance;
    return -log(select(-log(chance), rest * (1.0 + rest * (0.5 + rest / 3.0)), rest < 0.01));
}

fn draw(row: u32, best: f32, thread: u32, subgroup: u32) -> u32 {
    let settings = current.items[row].output;
    var search = Search(row, best, settings.temperature, bitcast<u32>(f32({{ horizon }})), 0.0, false);
    // The best k pages hold k tokens at least, so a first search among the peaks rules out all other pages.
    for (var round = u32(settings.top_k > PAGES); round < 2u && settings.top_k > 0u; round++) {
        search.peaks_only = round == 0u;
        search.limit = min(search.limit, kth(search, settings.top_k, thread).x);
    }
    if settings.top_p < 1.0 {
        var total = 0.0;
        for (var page = 0u; page < PAGES; page++) {
            let keys = keys_of(search, page, thread);
            total += dot(select(exp(-bitcast<vec4<f32>>(keys)), vec4(0.0), keys == vec4(NONE)), vec4(1.0));
        }
        search.total = team_sum(total, thread, THREADS, subgroup);
        search.limit = min(search.limit, kth(search, max(u32(settings.top_p * WHOLE), 1u), thread).x);
    }
    search.limit = min(search.limit, bitcast<u32>(settings.reach));

    var own = WORST;
    for (var page = 0u; page < PAGES; page++) {
        let keys = keys_of(search, page, thread);
        for (var lane = 0u; lane < 4u && any(keys != vec4(NONE)); lane++) {
            let token = 1024u * page + 4u * thread + lane;
            if keys[lane] != NONE {
                own = better(own, Best(gumbel(settings.stream, token) - bitcast<f32>(keys[lane]), token));
            }
        }
    }
    return argmax(own, thread).index;
}

fn run(row: u32, thread: u32, subgroup: u32) {
    if row >= current.outputs {
        return;
    }
    var own = WORST;
    for (var page = thread; page < PAGES; page += THREADS) {
        own = better(own, peaks[row * PAGES + page]);
    }
    let best = argmax(own, thread);
    var token = best.index;
    if current.items[row].output.temperature > 0.0 && token != NONE {
        token = draw(row, best.score, thread, subgroup);
    }
    if thread == 0u {
        let column = current.items[current.items[row].output.column].column;
        history[column.slot * {{ context + 1 }}u + column.position + 1u] = select(token, 0u, token == NONE);
        output[row * 32u] = token;
    }
}
