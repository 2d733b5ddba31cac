// The heads of decode attention, where `rope` has run before it.

#import "parts/inputs" as inputs
#import "parts/cache" as caches
{{ inputs.scalars("queries", queries) }}
{{ caches.reader("keys", keys) }}
{{ caches.reader("values", values) }}

fn load_heads(group: u32, index: u32, split: u32, thread: u32) {
    for (var at = thread; at < HEADS * STORED_WIDTH; at += THREADS) {
        let head = index * QUERY_HEADS + query_head_of(group, at / STORED_WIDTH);
        heads[at] = queries_at(head * STORED_WIDTH + at % STORED_WIDTH);
    }
    workgroupBarrier();
}
