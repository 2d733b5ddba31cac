// Norms and rotates heads, and stores them for attention. A workgroup takes one head of one column.

#import "parts/cache" as caches
#include "parts/kernel"
#include "parts/output"
#include "parts/from_half"
#if pages
#include "parts/pages"
#endif
#include "parts/heads"
#for set in sets if set.cache
{{ caches.writer("cache" ~ set.index, set.cache) }}
#endfor

const THREADS = 32u;
const HEAD_ROWS = 1u;
// Of all the sets.
const HEADS = {{ heads }}u;

var<workgroup> heads: array<f32, PADDED>;

// `block` is the number of tokens that share an entry of the set's cache.
struct Set { kind: u32, first_head: u32, block: u32 }

fn set_of(group: u32) -> Set {
    var found: Set;
#for set in sets
    if group % HEADS >= {{ set.first_head }}u {
        found = Set({{ set.index }}u, {{ set.first_head }}u, {{ set.cache.block if set.cache else 1 }}u);
    }
#endfor
    return found;
}

fn head_in_row(group: u32, row: u32) -> Head {
    return Head(set_of(group).kind, group % HEADS - set_of(group).first_head);
}

fn store_in_output(row: u32, head: Head, thread: u32) {
    for (var index = 2u * thread; index < PADDED; index += 2u * THREADS) {
        store_pair(OUTPUT, row, head.index * PADDED + index, vec2(heads[index], heads[index + 1u]));
    }
}

fn run(group: u32, thread: u32) {
    let row = group / HEADS;
    if row >= current.columns {
        return;
    }
    let column = current.items[row].column;
    // A block's entry is written by its last token, and rotated to the position of its first.
    let block = set_of(group).block;
    if (column.cache_index + 1u) % block != 0u {
        return;
    }
    prepare_heads(group, row, max(column.rope_position + 1u, block) - block, 0u, thread);

    let head = head_in_row(group, 0u);
#for set in sets
    if head.kind == {{ set.index }}u {
#if set.cache
        let page = page_of(column.slot, column.cache_index);
        cache{{ set.index }}_store(cache{{ set.index }}_entry(page, head.index, column.cache_index), 0u, thread);
#else
        store_in_output(row, head, thread);
#endif
    }
#endfor
}
