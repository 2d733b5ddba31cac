//! Chooses the blocks of positions that each column of sparse attention attends to, as a row of bits.

use super::{
    cache::{Pages, SPAN},
    frame::Frame,
    memory::Memory,
    pool::Pool,
    rows,
    simd::Simd,
};
use crate::plan::Select;

const BLOCKS_PER_WORD: usize = u32::BITS as usize;

/// Whether a row that [`select`] wrote has the bit of `block`.
#[inline(always)]
pub(super) fn is_selected(selection: &[u32], block: usize) -> bool {
    (selection[block / BLOCKS_PER_WORD] >> (block % BLOCKS_PER_WORD)) & 1 == 1
}

pub(super) fn select<S: Simd>(frame: Frame<S>, pool: &mut Pool, op: &Select, caches: &[Memory]) {
    let graph = &frame.plan.graph;
    let pages = Pages::new(graph.caches[op.keys.0], graph.context);
    rows::fill(frame, pool, op.output, |index| {
        let column = frame.step.columns[index];
        let complete_blocks = (column.cache_index + 1) / pages.cache.block;
        let mut chosen: Vec<_> = (0..complete_blocks).collect();
        if complete_blocks > op.count {
            let keys = pages.head(&caches[op.keys.0], column.slot, 0);
            let queries = frame.row(op.queries, index);
            let scores = block_scores(frame.simd, &pages, keys, &queries, op.heads, complete_blocks);
            let best_first = |a: &usize, b: &usize| scores[*b].total_cmp(&scores[*a]).then(a.cmp(b));
            chosen.select_nth_unstable_by(op.count, best_first);
            chosen.truncate(op.count);
        }
        let unfinished_block = complete_blocks;
        let mut selection = vec![0u32; op.output.width];
        for block in chosen.into_iter().chain([unfinished_block]) {
            selection[block / BLOCKS_PER_WORD] |= 1 << (block % BLOCKS_PER_WORD);
        }
        bytemuck::cast_vec(selection)
    });
}

/// `Σ relu(query · key)` over the heads, for the first `blocks` blocks and on to the end of their last span.
fn block_scores<S: Simd>(
    simd: S,
    pages: &Pages,
    keys: &[u8],
    queries: &[f32],
    heads: usize,
    blocks: usize,
) -> Vec<f32> {
    let mut scores = Vec::new();
    let mut by_head = vec![[0.0; SPAN]; heads];
    for first in (0..blocks).step_by(SPAN) {
        pages.scores(simd, keys, first, queries, by_head.as_flattened_mut());
        let score = |index: usize| by_head.iter().fold(0.0, |sum, head| sum + head[index].max(0.0));
        scores.extend((0..SPAN).map(score));
    }
    scores
}
