// Draws among a page's tokens that the filters surely keep, and lists those that they may keep.
// `parts/sampling` has the whole plan.

#include "parts/kernel"
#include "parts/sampling"
#include "parts/histogram"
// For each row, the distance's bits and the token of each doubtful one, in no order.
@bind var<storage, read_write> doubtful: array<vec2<u32>>;

// The first doubtful bin, and one past the last. Those before are kept, and those after are not.
fn doubtful_bins(row: u32, page: u32, settings: Output, thread: u32) -> vec2<u32> {
    if !has_filter(settings) {
        return vec2(BINS);
    }
    atomicStore(&histogram[thread], atomicLoad(&tallies[row].bins[thread]));
    var wanted = settings.top_k;
    if settings.top_k == 0u {
        wanted = share_of(u32(WHOLE), settings.top_p);
    }
    let edge = bin_that_reaches(wanted, thread);
    // Top-p after top-k needs the probability of all that top-k keeps, so then all of that is listed.
    let has_both = settings.top_k > 0u && settings.top_p < 1.0;
    if page == 0u && thread == 0u {
        tallies[row].wanted = select(edge.y, wanted, has_both);
    }
    return vec2(select(edge.x, 0u, has_both), edge.x + 1u);
}

fn run(group: u32, thread: u32) {
    let row = group / PAGES;
    let page = group % PAGES;
    if row >= current.outputs {
        return;
    }
    let settings = current.items[row].output;
    if settings.temperature == 0.0 {
        return;
    }
    let best = best_of_row(row, thread).score;
    let bins = doubtful_bins(row, page, settings, thread);
    let quad = scores[group * THREADS + thread];
    var own = WORST;
    for (var lane = 0u; lane < 4u; lane++) {
        let token = page * PAGE + 4u * thread + lane;
        let distance = distance_of(row, best, quad[lane]);
        if bin_of(distance) < bins.x {
            own = better(own, lot_of(settings, token, distance));
        } else if bin_of(distance) < bins.y {
            doubtful[row * PAGES * PAGE + atomicAdd(&tallies[row].doubtful, 1u)] = vec2(bitcast<u32>(distance), token);
        }
    }
    let drawn = argmax(own, thread);
    if thread == 0u {
        summaries[row][page].drawn = drawn;
    }
}
