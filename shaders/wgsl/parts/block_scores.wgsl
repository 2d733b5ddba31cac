// Where `block_scores` leaves its scores for `select`. The columns take turns, a workgroup's blocks each, so that a step
// uses only as much of the buffer as its depth needs.

const BLOCK = {{ keys.block }}u;
const SCORED_BLOCKS = 64u;

fn score_index(row: u32, block: u32) -> u32 {
    return (block / SCORED_BLOCKS * current.columns + row) * SCORED_BLOCKS + block % SCORED_BLOCKS;
}
