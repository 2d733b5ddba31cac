//! Chooses the blocks of positions that each column of sparse attention attends to, as a row of bits.

use super::{
    cache::{CachedHead, SPAN, SPAN_TILES, Span},
    frame::Frame,
    pieces::Pieces,
    pool::Pool,
    simd::{LANES, Simd},
};
use crate::plan::{PAGE, Select};

const BLOCKS_PER_WORD: usize = u32::BITS as usize;

/// Whether a row that [`select`] wrote has the bit of `block`.
#[inline(always)]
pub(super) fn is_selected(selection: &[u32], block: usize) -> bool {
    (selection[block / BLOCKS_PER_WORD] >> (block % BLOCKS_PER_WORD)) & 1 == 1
}

/// A row is written only as far as its column can see, since it has room for the whole context.
pub(super) fn select<S: Simd>(frame: Frame<S>, pool: &mut Pool, op: &Select, pieces: &Pieces) {
    let graph = &frame.plan.graph;
    let block = graph.caches[op.keys.0].block;
    let runs = frame.step.runs();
    pool.run(frame.step.columns.len(), &|index| {
        let column = frame.step.columns[index];
        let complete_blocks = (column.cache_index + 1) / block;
        let mut chosen: Vec<_> = (0..complete_blocks).collect();
        if complete_blocks > op.count {
            let state = &frame.step.slots[runs.partition_point(|run| run.end <= index)];
            // SAFETY: this op writes no cache.
            let keys = unsafe { CachedHead::new(graph, pieces, op.keys, state, 0) };
            let queries = frame.row(op.queries, index);
            let scores = block_scores(frame.simd, keys, &queries, op.heads, complete_blocks);
            let best_first = |a: &usize, b: &usize| scores[*b].total_cmp(&scores[*a]).then(a.cmp(b));
            chosen.select_nth_unstable_by(op.count, best_first);
            chosen.truncate(op.count);
        }
        let unfinished_block = complete_blocks;
        let mut selection = vec![0u32; column.visible.end / block / BLOCKS_PER_WORD + 1];
        for block in chosen.into_iter().chain([unfinished_block]) {
            selection[block / BLOCKS_PER_WORD] |= 1 << (block % BLOCKS_PER_WORD);
        }
        // SAFETY: one task has each row.
        unsafe { frame.write(frame.plan.place(op.output), index, 0, bytemuck::cast_slice(&selection)) };
    });
}

/// `Σ relu(query · key)` over the heads, for the first `blocks` blocks and on to the end of their last page.
///
/// A page has fewer blocks than a span has entries, so the tiles of a span come from several pages.
fn block_scores<S: Simd>(simd: S, keys: CachedHead, queries: &[f32], heads: usize, blocks: usize) -> Vec<f32> {
    let cache = keys.layout.cache;
    let tiles_per_page = keys.layout.tiles();
    let tiles = (cache.place_of(blocks - 1).nth_page + 1) * tiles_per_page;
    let tile_at = |index: usize| keys.tile(index / tiles_per_page, index % tiles_per_page);
    // The last tile stands for any after it.
    let tiles_from = |first: usize| std::array::from_fn(|index| tile_at((first + index).min(tiles - 1)));
    let blocks_in = |index: usize| {
        let nth_page = index / tiles_per_page;
        let in_page = cache.entries((nth_page + 1) * PAGE) - cache.entries(nth_page * PAGE);
        in_page.saturating_sub(index % tiles_per_page * LANES).min(LANES)
    };

    let mut scores = Vec::new();
    let mut by_head = vec![[0.0; SPAN]; heads];
    for first in (0..tiles).step_by(SPAN_TILES) {
        let span = Span { tiles: tiles_from(first), next: tiles_from(first + SPAN_TILES) };
        keys.layout.scores(simd, &span, SPAN, queries, by_head.as_flattened_mut());
        let score = |index: usize| by_head.iter().fold(0.0, |sum, head| sum + head[index].max(0.0));
        for tile in 0..SPAN_TILES.min(tiles - first) {
            scores.extend((tile * LANES..).take(blocks_in(first + tile)).map(score));
        }
    }
    scores
}
