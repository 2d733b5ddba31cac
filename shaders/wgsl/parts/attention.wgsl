// What the attention kernels share: the heads, and which positions a column attends to.

const QUERY_HEADS = {{ heads }}u;
const KV_HEADS = {{ keys.heads }}u;
// The query heads that share a KV head.
const GROUP = QUERY_HEADS / KV_HEADS;
// A head's dimensions, and as many as it has in a cache.
const HEAD_WIDTH = {{ width }}u;
const STORED_WIDTH = {{ keys.width }}u;
const SCALE = {{ scale }};
const WINDOW = {{ window }}u;

// Finite, because drivers may assume that nothing is infinite. exp(MASKED − NO_PEAK) is 0.
const MASKED = -1e30f;
const NO_PEAK = -1e29f;

// The column's own range, cut to the window on either side of its position.
fn range_of(column: Column) -> vec2<u32> {
    return vec2(max(column.visible.x + WINDOW, column.cache_index + 1u) - WINDOW, min(column.visible.y, column.cache_index + WINDOW));
}

fn is_within(range: vec2<u32>, position: u32) -> bool {
    return position - range.x < range.y - range.x;
}

// Integers in the order of the floats, so that an atomic can keep a maximum. Twice over, it gives the bits back.
fn ordered(bits: i32) -> i32 {
    return bits ^ ((bits >> 31u) & 0x7fffffff);
}

fn key_of(score: f32) -> i32 {
    return ordered(bitcast<i32>(score));
}

fn score_of(key: i32) -> f32 {
    return bitcast<f32>(ordered(key));
}
