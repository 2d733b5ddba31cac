// The mask of sparse attention: the best complete blocks, and the unfinished one. A workgroup takes one column.

#include "parts/kernel"
#include "parts/kth"
#include "parts/block_scores"
@bind var<storage, read> scores: array<u32>;
@bind var<storage, read_write> output: array<u32>;

const THREADS = 256u;
const CHOSEN = {{ count }}u;
const STRIDE = {{ output.stride }}u;

// Searches by score, or, if `tied` is set, by index among the blocks whose key is `limit`.
struct Search { row: u32, complete: u32, tied: bool, limit: u32 }

// Lower for a better score. No score is negative.
fn key_of(row: u32, block: u32) -> u32 {
    return ~scores[score_index(row, block)] & 0x7fffffffu;
}

fn tally(search: Search, thread: u32, prefix: u32, shift: u32) {
    for (var block = thread; block < search.complete; block += THREADS) {
        let key = key_of(search.row, block);
        if !search.tied || key == search.limit {
            count(select(key, block, search.tied), 1u, prefix, shift);
        }
    }
}

fn run(row: u32, thread: u32) {
    if row >= current.columns {
        return;
    }
    let complete = (current.items[row].column.cache_index + 1u) / BLOCK;
    var limit = NONE;
    var last_tied = NONE;
    if complete > CHOSEN {
        let edge = kth(Search(row, complete, false, 0u), CHOSEN, thread);
        limit = edge.x;
        last_tied = kth(Search(row, complete, true, limit), edge.y, thread).x;
    }
    // A row has room for the whole context, and is written only as far as the column can see.
    let last_word = current.items[row].column.visible.y / BLOCK / 32u;
    for (var word = thread; word <= last_word; word += THREADS) {
        var bits = select(0u, 1u << (complete % 32u), word == complete / 32u);
        for (var block = 32u * word; block < min(32u * word + 32u, complete); block++) {
            let key = key_of(row, block);
            bits |= u32(key < limit || (key == limit && block <= last_tied)) << (block % 32u);
        }
        output[row * STRIDE + word] = bits;
    }
}
