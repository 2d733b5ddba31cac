//! Attention as an online softmax.
//!
//! A query is one head of one column. The queries that share a KV head, from a few neighbouring columns, make a bundle,
//! so that each key and value is read once for all of them. A bundle's positions are divided into splits, which have a
//! softmax each and can run on different threads. A split is read a span, or page, at a time. Last, the splits of a
//! bundle are combined into the output.
//!
//! ```text
//! positions   0                           512                         1024
//! splits      |                           |                           |         |
//! spans       |  |  |  |  |  |  |  |      |  |  |  |  |  |  |  |      |  |  |   |
//! ```

use std::ops::Range;

use super::{
    cache::{CachedHead, SPAN},
    frame::Frame,
    pack,
    pieces::Pieces,
    pool::Pool,
    select::is_selected,
    simd::Simd,
    softmax::{MergedSoftmax, OnlineSoftmax},
};
use crate::{
    backend::step::attended_by,
    plan::{Attention, Cache, Extent},
};

/// Splits start at multiples of this position in every step, which gives batch invariance: a column's bits do not
/// depend on its neighbours.
const SPLIT_POSITIONS: usize = 512;
/// A bundle has about this many queries, unless that leaves it with fewer than [`MIN_BUNDLE_COLUMNS`].
const BUNDLE_QUERIES: usize = 48;
const MIN_BUNDLE_COLUMNS: usize = 4;

/// A bit for each position of a span.
type SpanMask = u64;
const _: () = assert!(SPAN == SpanMask::BITS as usize);

/// The queries of some columns of one sequence that share a KV head. They are numbered column by column.
#[derive(Clone, PartialEq, Eq)]
struct Bundle {
    /// Which of the step's runs has the columns.
    run: usize,
    columns: Range<usize>,
    kv_head: usize,
}

/// The softmax of a bundle over some positions. The vectors are empty until it has run.
struct Split {
    bundle: Bundle,
    positions: Range<usize>,
    /// One for each query.
    softmaxes: Vec<OnlineSoftmax>,
    /// For each query, the sum of the values times their weights.
    sums: Vec<f32>,
}

/// What all the splits of an op share.
struct AttentionJob<'a, S> {
    frame: Frame<'a, S>,
    op: &'a Attention,
    pieces: &'a Pieces,
    keys: Cache,
    /// The query heads that share a KV head.
    heads_per_kv: usize,
}

pub(super) fn attention<S: Simd>(frame: Frame<S>, pool: &mut Pool, op: &Attention, pieces: &Pieces) {
    let keys = frame.plan.graph.caches[op.keys.0];
    let job = AttentionJob { frame, op, pieces, keys, heads_per_kv: op.heads / keys.heads };

    let mut splits = job.splits();
    let same_bundle = |a: &Split, b: &Split| a.bundle == b.bundle;
    if frame.plan.shape.is_decode(Extent::Columns) {
        // There are few bundles, so the threads share out their splits.
        pool.for_each(splits.iter_mut(), |_, split| job.attend(split));
        for splits in splits.chunk_by(same_bundle) {
            job.combine(splits);
        }
    } else {
        pool.for_each(splits.chunk_by_mut(same_bundle), |_, splits| {
            for split in splits.iter_mut() {
                job.attend(split);
            }
            job.combine(splits);
            // If they were kept for every split of a long context, the sums would outweigh the activations.
            for split in splits {
                split.sums = Vec::new();
            }
        });
    }
}

impl<S: Simd> AttentionJob<'_, S> {
    /// All the work of the step, with the splits of each bundle together.
    fn splits(&self) -> Vec<Split> {
        let columns_per_bundle = (BUNDLE_QUERIES / self.heads_per_kv).max(MIN_BUNDLE_COLUMNS);
        let mut splits = Vec::new();
        for (index, run) in self.frame.step.runs().into_iter().enumerate() {
            // Later columns have more positions. They come first, so that the short ones even out the threads.
            for first_column in run.clone().step_by(columns_per_bundle).rev() {
                let columns = first_column..run.end.min(first_column + columns_per_bundle);
                if !columns.clone().any(|column| self.frame.needs_row(self.op.output, column)) {
                    continue;
                }
                let Range { start, end } =
                    attended_by(&self.frame.step.columns[columns.clone()], self.op.softmax.window);
                for kv_head in 0..self.keys.heads {
                    for boundary in (round_down(start, SPLIT_POSITIONS)..end).step_by(SPLIT_POSITIONS) {
                        splits.push(Split {
                            bundle: Bundle { run: index, columns: columns.clone(), kv_head },
                            positions: boundary.max(start)..end.min(boundary + SPLIT_POSITIONS),
                            softmaxes: Vec::new(),
                            sums: Vec::new(),
                        });
                    }
                }
            }
        }
        splits
    }

    fn visible(&self, column: usize) -> Range<usize> {
        self.frame.step.columns[column].attended(self.op.softmax.window)
    }

    /// The positions of the span from `first` that `column` attends to.
    fn mask(&self, column: usize, first: usize) -> SpanMask {
        let visible = self.visible(column);
        let mut mask = positions_below(visible.end, first) & !positions_below(visible.start, first);
        if let Some((selection, block_positions)) = self.op.softmax.mask {
            let selection = self.frame.words(selection, column);
            for index in 0..SPAN {
                if has_bit(mask, index) && !is_selected(selection, (first + index) / block_positions) {
                    mask &= !(1 << index);
                }
            }
        }
        mask
    }

    /// The queries of a bundle, one after another, times the scale of the scores.
    fn read_queries(&self, bundle: &Bundle) -> Vec<f32> {
        let per_column = self.heads_per_kv * self.keys.padded_width();
        let mut queries = vec![0.0; bundle.columns.len() * per_column];
        for (column, queries) in bundle.columns.clone().zip(queries.chunks_exact_mut(per_column)) {
            self.frame.read(self.op.queries, column, bundle.kv_head * per_column, queries);
        }
        let scale = self.op.softmax.scale;
        pack::update(&mut queries, |element| element * scale);
        queries
    }

    /// Runs a split's softmax.
    fn attend(&self, split: &mut Split) {
        let Split { bundle, positions, softmaxes, sums } = split;
        let simd = self.frame.simd;
        let width = self.keys.padded_width();
        let state = &self.frame.step.slots[bundle.run];
        // SAFETY: attention writes no cache.
        let head_of = |id| unsafe { CachedHead::new(&self.frame.plan.graph, self.pieces, id, state, bundle.kv_head) };
        let [keys, values] = [self.op.keys, self.op.values].map(head_of);
        // The last span of a split prefetches for the next split.
        let end = self.visible(bundle.columns.end - 1).end.max(positions.end);
        let queries = self.read_queries(bundle);

        let query_count = bundle.columns.len() * self.heads_per_kv;
        *softmaxes = vec![OnlineSoftmax::EMPTY; query_count];
        *sums = vec![0.0; query_count * width];
        let mut scores = vec![[0.0; SPAN]; query_count];
        let mut masks = Vec::new();

        for first in (round_down(positions.start, SPAN)..positions.end).step_by(SPAN) {
            masks.clear();
            masks.extend(bundle.columns.clone().map(|column| self.mask(column, first)));
            if masks.iter().all(|&mask| mask == 0) {
                continue;
            }
            // The other entries may never have been written, and no weight cancels a NaN.
            let entries = positions.start.saturating_sub(first)..SPAN.min(positions.end - first);
            keys.layout.scores(simd, &keys.span(first, end), entries.end, &queries, scores.as_flattened_mut());
            simd.vectorized(
                #[inline(always)]
                || {
                    for (scores_of_column, &mask) in scores.chunks_mut(self.heads_per_kv).zip(&masks) {
                        for scores in scores_of_column {
                            hide(scores, mask);
                        }
                    }
                    for ((softmax, scores), sums) in
                        softmaxes.iter_mut().zip(&mut scores).zip(sums.chunks_exact_mut(width))
                    {
                        softmax.weigh(simd, scores, sums);
                    }
                },
            );
            values.layout.mix(simd, &values.span(first, end), entries, scores.as_flattened(), sums);
        }
    }

    /// Merges the splits of one bundle, and writes the output of each query.
    fn combine(&self, splits: &[Split]) {
        let Bundle { columns, kv_head, .. } = &splits[0].bundle;
        let head_width = self.keys.head_width;
        let place = self.frame.plan.place(self.op.output);
        let mut output = vec![0.0; head_width];
        for query in 0..columns.len() * self.heads_per_kv {
            let column = columns.start + query / self.heads_per_kv;
            let head = kv_head * self.heads_per_kv + query % self.heads_per_kv;
            let sink = self.op.softmax.sinks.as_ref().map(|sinks| sinks[head]);
            let whole = MergedSoftmax::of(splits.iter().map(|split| &split.softmaxes[query]), sink);

            output.fill(0.0);
            for split in splits {
                let share = whole.factor_for(&split.softmaxes[query]);
                let sums = &split.sums[query * self.keys.padded_width()..];
                pack::update_with(&mut output, sums, |output, sum| output + share * sum);
            }
            // SAFETY: one task has each head of each column.
            unsafe { self.frame.write(place, column, head * head_width, &output) };
        }
    }
}

/// Gives no weight to the positions that are not in `mask`.
#[inline(always)]
fn hide(scores: &mut [f32; SPAN], mask: SpanMask) {
    let mut hidden = !mask;
    while hidden != 0 {
        scores[hidden.trailing_zeros() as usize] = f32::NEG_INFINITY;
        hidden &= hidden - 1;
    }
}

fn has_bit(mask: SpanMask, index: usize) -> bool {
    (mask >> index) & 1 == 1
}

/// The positions of the span from `first` that are below `limit`.
#[inline(always)]
fn positions_below(limit: usize, first: usize) -> SpanMask {
    let count = limit.saturating_sub(first).min(SPAN);
    SpanMask::MAX.unbounded_shr((SPAN - count) as u32)
}

fn round_down(position: usize, multiple: usize) -> usize {
    position / multiple * multiple
}
