// What the kernels of sampling share. They draw a token as `Sampler` describes, with no sort:
//
// 1. `penalize` applies the biases and the penalties, and sums up each page of 1024 scores.
// 2. `sample_histogram` counts the tokens, or their probability, by their distance below the best score.
// 3. `sample_collect` draws among the tokens of each page that the filters surely keep, and lists the doubtful ones.
// 4. `sample` filters the doubtful ones exactly, and takes the winner.
//
// All but the last have a workgroup for each page. Probabilities are added in fixed point, so their order is no matter.

#include "parts/argmax"
#include "parts/sum"

const THREADS = 256u;
const PAGE = 4u * THREADS;
const VOCABULARY = {{ logits.width }}u;
const PAGES = (VOCABULARY + PAGE - 1u) / PAGE;
const HISTORY_LENGTH = {{ context + 1 }}u;
// No token this far below the best is ever drawn.
const HORIZON = {{ horizon }};
// All the probability, in fixed point.
const WHOLE = 0x1p31f;

// A page's best score, the sum of its tokens' odds against that, and the winner of its draw.
struct Page { best: Best, odds: f32, unused: u32, drawn: Best }

// `wanted` is how much the filter still wants of the doubtful tokens, of which there are `doubtful`.
struct Tally { bins: array<atomic<u32>, 256>, doubtful: atomic<u32>, wanted: u32 }

@bind var<storage, read_write> scores: array<vec4<f32>>;
@bind var<storage, read_write> summaries: array<array<Page, PAGES>>;
@bind var<storage, read_write> tallies: array<Tally>;

var<workgroup> scratch: array<vec4<f32>, THREADS>;

fn has_filter(settings: Output) -> bool {
    return settings.top_k > 0u || settings.top_p < 1.0;
}

fn best_of_row(row: u32, thread: u32) -> Best {
    var own = WORST;
    for (var page = thread; page < PAGES; page += THREADS) {
        own = better(own, summaries[row][page].best);
    }
    return argmax(own, thread);
}

// The odds of all tokens together against the best.
fn odds_of_row(row: u32, best: f32, thread: u32) -> f32 {
    var odds = 0.0;
    for (var page = thread; page < PAGES; page += THREADS) {
        let summary = summaries[row][page];
        odds = fma(summary.odds, exp(-distance_of(row, best, summary.best.score)), odds);
    }
    return team_sum(odds, thread, THREADS);
}

// How far a score is below `best`, after the temperature. Anything past the horizon is as good as twice that.
fn distance_of(row: u32, best: f32, score: f32) -> f32 {
    return min(abs(best - score) / current.items[row].output.temperature, 2.0 * HORIZON);
}

// Past the last bin for a token that is never drawn.
fn bin_of(distance: f32) -> u32 {
    return u32(distance * (256.0 / HORIZON));
}

fn mass_of(distance: f32, all_odds: f32) -> u32 {
    return u32(exp(-distance) / all_odds * WHOLE + 0.5);
}

// At least 1.
fn share_of(mass: u32, fraction: f32) -> u32 {
    return clamp(u32(f32(mass) * fraction), 1u, max(mass, 1u));
}

fn mix_bits(seed: u32) -> u32 {
    var bits = (seed ^ (seed >> 16u)) * 0x7feb352du;
    bits = (bits ^ (bits >> 15u)) * 0x846ca68bu;
    return bits ^ (bits >> 16u);
}

// A token's entry in the draw: its Gumbel noise less its distance.
fn lot_of(settings: Output, token: u32, distance: f32) -> Best {
    let chance = (f32(mix_bits(settings.stream ^ mix_bits(token)) >> 9u) + 0.5) * 0x1p-23f;
    // Unlikely tokens win just where the chance is near 1, and there `log` has no relative accuracy.
    let rest = 1.0 - chance;
    let noise = -log(select(-log(chance), rest * (1.0 + rest * (0.5 + rest / 3.0)), rest < 0.01));
    return Best(select(WORST.score, noise - distance, distance <= settings.reach), token);
}
