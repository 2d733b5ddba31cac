// The heads of decode attention, with RoPE folded in. A workgroup prepares its own queries, and stores those of this
// step's keys and values that its split is about to read.
//
// The columns of one run, and the shares of one KV head, each store the entries that they have in common. They write the
// same words, and none reads an entry before it has stored it, so their order does not matter.

#import "parts/cache" as caches
#include "parts/halves"
#include "parts/heads"
{{ caches.writer("keys", keys) }}
{{ caches.writer("values", values) }}

const KEY_ROW = HEADS;
const VALUE_ROW = HEADS + 1u;
const HEAD_ROWS = HEADS + 2u;

// The sets are queries, keys and values, in that order.
fn head_in_row(group: u32, row: u32) -> Head {
    if row < HEADS {
        return Head(0u, query_head_of(group, row));
    }
    return Head(1u + row - KEY_ROW, kv_head_of(group));
}

fn load_heads(group: u32, index: u32, split: u32, thread: u32) {
    let own = current.items[index].column;
    let range = range_of(own);
    let first = index - own.earlier;
    for (var other = first; other < current.columns && current.items[other].column.earlier == other - first; other++) {
        let entry = current.items[other].column.cache_index;
        let is_read = is_within(range, entry) && (entry / TILE - range.x / TILE) % SPLITS == split;
        if is_read || other == index {
            let position = current.items[other].column.rope_position;
            prepare_heads(group, other, position, select(KEY_ROW, 0u, other == index), thread);
        }
        if is_read {
            let page = page_of(own.slot, entry);
            keys_store(keys_entry(page, kv_head_of(group), entry), KEY_ROW * PADDED, thread);
            values_store(values_entry(page, kv_head_of(group), entry), VALUE_ROW * PADDED, thread);
            storageBarrier();
            workgroupBarrier();
        }
    }
}
