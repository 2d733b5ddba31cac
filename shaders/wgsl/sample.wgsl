// Takes the winner of a row's draw, and leaves it in the history for the next step. A workgroup takes one row.
// `parts/sampling` has the whole plan.

#include "parts/kernel"
#include "parts/sampling"
#include "parts/kth"
@bind var<storage, read> doubtful: array<vec2<u32>>;
@bind var<storage, read_write> history: array<u32>;
@bind var<storage, read_write> output: array<u32>;

var<workgroup> kept_mass: atomic<u32>;

// Among the doubtful tokens up to `limit`, whose keys are the bits of their distances.
// Each counts 1 if `all_odds` is 0, and otherwise its probability.
struct Search { row: u32, count: u32, limit: u32, all_odds: f32 }

fn listed(search: Search, index: u32) -> vec2<u32> {
    return doubtful[search.row * PAGES * PAGE + index];
}

fn weight_of(search: Search, key: u32) -> u32 {
    let weight = select(mass_of(bitcast<f32>(key), max(search.all_odds, 1.0)), 1u, search.all_odds == 0.0);
    return select(0u, weight, key <= search.limit);
}

fn tally(search: Search, thread: u32, prefix: u32, shift: u32) {
    for (var index = thread; index < search.count; index += THREADS) {
        count(listed(search, index).x, weight_of(search, listed(search, index).x), prefix, shift);
    }
}

fn total_weight(search: Search, thread: u32) -> u32 {
    if thread == 0u {
        atomicStore(&kept_mass, 0u);
    }
    workgroupBarrier();
    for (var index = thread; index < search.count; index += THREADS) {
        atomicAdd(&kept_mass, weight_of(search, listed(search, index).x));
    }
    workgroupBarrier();
    return atomicLoad(&kept_mass);
}

// The doubtful tokens, with the limit at which the filters cut them.
fn filtered(row: u32, best: f32, settings: Output, thread: u32) -> Search {
    var search = Search(row, atomicLoad(&tallies[row].doubtful), NONE, 0.0);
    var wanted = tallies[row].wanted;
    if settings.top_k > 0u {
        search.limit = kth(search, wanted, thread).x;
    }
    if settings.top_p < 1.0 {
        search.all_odds = odds_of_row(row, best, thread);
        if settings.top_k > 0u {
            wanted = share_of(total_weight(search, thread), settings.top_p);
        }
        search.limit = min(search.limit, kth(search, wanted, thread).x);
    }
    return search;
}

fn draw(row: u32, best: f32, thread: u32) -> u32 {
    let settings = current.items[row].output;
    let search = filtered(row, best, settings, thread);
    var own = WORST;
    for (var page = thread; page < PAGES; page += THREADS) {
        own = better(own, summaries[row][page].drawn);
    }
    for (var index = thread; index < search.count; index += THREADS) {
        let entry = listed(search, index);
        if entry.x <= search.limit {
            own = better(own, lot_of(settings, entry.y, bitcast<f32>(entry.x)));
        }
    }
    return argmax(own, thread).index;
}

fn run(row: u32, thread: u32) {
    if row >= current.outputs {
        return;
    }
    let best = best_of_row(row, thread);
    var token = best.index;
    if current.items[row].output.temperature > 0.0 && token != NONE {
        token = draw(row, best.score, thread);
    }
    if thread == 0u {
        let column = current.items[current.items[row].output.column].column;
        history[column.slot * HISTORY_LENGTH + column.cache_index + 1u] = select(token, 0u, token == NONE);
        output[row * 32u] = token;
    }
}
