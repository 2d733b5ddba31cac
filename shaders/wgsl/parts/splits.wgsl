// How decoding shares a column's range among workgroups. The splits take turns, a tile each, so that a short range
// spreads as widely as a long one. Tiles lie at fixed positions, so a column's bits do not depend on its neighbours.

const TILE = 128u;
const SPLITS = {{ splits }}u;
const QUADS = STORED_WIDTH / 4u;

fn split_count(range: vec2<u32>) -> u32 {
    return min((range.y - 1u) / TILE - range.x / TILE + 1u, SPLITS);
}

// Where a split leaves its weighted sum of values. One more quad has its peak score and its total weight.
fn partial_start(column: u32, head: u32, split: u32) -> u32 {
    return ((column * QUERY_HEADS + head) * SPLITS + split) * (QUADS + 1u);
}
