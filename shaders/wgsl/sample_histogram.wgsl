// Adds a page's tokens to the row's histogram: 1 each for top-k, and otherwise their probability, for top-p.
// `parts/sampling` has the whole plan.

#include "parts/kernel"
#include "parts/sampling"
#include "parts/histogram"

fn run(group: u32, thread: u32) {
    let row = group / PAGES;
    if row >= current.outputs {
        return;
    }
    let settings = current.items[row].output;
    if settings.temperature == 0.0 || !has_filter(settings) {
        return;
    }
    atomicStore(&histogram[thread], 0u);
    let best = best_of_row(row, thread).score;
    let all_odds = odds_of_row(row, best, thread);
    let quad = scores[group * THREADS + thread];
    for (var lane = 0u; lane < 4u; lane++) {
        let distance = distance_of(row, best, quad[lane]);
        if bin_of(distance) < BINS {
            atomicAdd(&histogram[bin_of(distance)], select(mass_of(distance, all_odds), 1u, settings.top_k > 0u));
        }
    }
    workgroupBarrier();
    let weight = atomicLoad(&histogram[thread]);
    if weight > 0u {
        atomicAdd(&tallies[row].bins[thread], weight);
    }
}
