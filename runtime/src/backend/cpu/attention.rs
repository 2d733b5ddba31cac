//! Attention as an online softmax. The query heads of a group, and neighbouring columns, share each key and value.

use std::ops::Range;

use super::{
    cache::{Pages, SPAN},
    frame::Frame,
    math,
    memory::Memory,
    pool::Pool,
    rows,
    simd::Simd,
};
use crate::plan::{Attention, Extent, Select};

/// A few columns split their context among threads. Every step splits at these fixed positions, so that a column's
/// bits do not depend on its neighbours.
const SPLIT: usize = 512;
const ROWS_PER_TASK: usize = 32;

/// The softmax of some columns, for the query heads of one KV head, over some positions.
struct Task {
    columns: Range<usize>,
    kv_head: usize,
    positions: Range<usize>,
    /// For each row, the highest score, the sum of weights relative to it, and the weighted sum of values.
    peaks: Vec<f32>,
    totals: Vec<f32>,
    sums: Vec<f32>,
}

struct Job<'a, S> {
    frame: Frame<'a, S>,
    op: &'a Attention,
    keys: (Pages, &'a [u8]),
    values: (Pages, &'a [u8]),
    /// Query heads for each KV head.
    group: usize,
}

pub(super) fn attention<S: Simd>(frame: Frame<S>, pool: &mut Pool, op: &Attention, caches: &[Memory]) {
    let graph = &frame.plan.graph;
    let [keys, values] =
        [op.keys, op.values].map(|id| (Pages::new(graph.caches[id.0], graph.context), &caches[id.0][..]));
    let job = Job { frame, op, keys, values, group: op.heads / keys.0.cache.heads };
    let (narrow, columns_per_task) = (frame.plan.shape.is_decode(Extent::Columns), (ROWS_PER_TASK / job.group).max(4));

    let mut tasks = Vec::new();
    for run in frame.step.runs() {
        // The longest come first, so that the short ones even out the threads.
        for first in run.clone().step_by(columns_per_task).rev() {
            let columns = first..run.end.min(first + columns_per_task);
            let ranges = columns.clone().map(|column| job.visible(column));
            let start = ranges.clone().map(|range| range.start / SPAN * SPAN).min().unwrap_or(0);
            let end = ranges.map(|range| range.end).max().unwrap_or(0);
            for kv_head in 0..keys.0.cache.heads {
                tasks.extend((start / SPLIT * SPLIT..end).step_by(SPLIT).map(|from| Task {
                    columns: columns.clone(),
                    kv_head,
                    positions: from.max(start)..end.min(from + SPLIT),
                    peaks: Vec::new(),
                    totals: Vec::new(),
                    sums: Vec::new(),
                }));
            }
        }
    }
    let same_rows = |a: &Task, b: &Task| (a.columns.start, a.kv_head) == (b.columns.start, b.kv_head);
    if narrow {
        pool.for_each(tasks.iter_mut(), |_, task| job.attend(task));
        tasks.chunk_by(same_rows).for_each(|splits| job.combine(splits));
    } else {
        pool.for_each(tasks.chunk_by_mut(same_rows), |_, splits| {
            splits.iter_mut().for_each(|task| job.attend(task));
            job.combine(splits);
            // Kept for every split of a long context, they would outweigh the activations.
            splits.iter_mut().for_each(|task| task.sums = Vec::new());
        });
    }
}

impl<S: Simd> Job<'_, S> {
    fn visible(&self, column: usize) -> Range<usize> {
        self.frame.step.columns[column].attended(self.op.softmax.window)
    }

    /// A bit for each of the positions from `first` that `column` attends to.
    fn mask(&self, column: usize, first: usize) -> u64 {
        let below = |position: usize| u64::MAX.unbounded_shr((SPAN - position.saturating_sub(first).min(SPAN)) as u32);
        let visible = below(self.visible(column).end) & !below(self.visible(column).start);
        let Some((mask, block)) = self.op.softmax.mask else { return visible };
        let words = self.frame.words(mask, column);
        let chosen = |index: &usize| {
            visible >> index & 1 == 1 && words[(first + index) / block / 32] >> ((first + index) / block % 32) & 1 == 1
        };
        (0..SPAN).filter(chosen).map(|index| 1 << index).sum()
    }

    fn attend(&self, task: &mut Task) {
        let (simd, width, rows) = (self.frame.simd, self.keys.0.width, task.columns.len() * self.group);
        let slot = self.frame.step.columns[task.columns.start].slot;
        let [keys, values] = [self.keys, self.values].map(|(pages, memory)| pages.head(memory, slot, task.kv_head));
        let mut queries = vec![0.0; rows * width];
        for (column, queries) in task.columns.clone().zip(queries.chunks_exact_mut(self.group * width)) {
            self.frame.read(self.op.queries, column, task.kv_head * queries.len(), queries);
        }
        (task.peaks, task.totals, task.sums) = (vec![f32::MIN; rows], vec![0.0; rows], vec![0.0; rows * width]);
        let (mut scores, mut masks) = (vec![[0.0; SPAN]; rows], Vec::new());

        for first in task.positions.clone().step_by(SPAN) {
            masks.clear();
            masks.extend(task.columns.clone().map(|column| self.mask(column, first)));
            if masks.iter().all(|&mask| mask == 0) {
                continue;
            }
            self.keys.0.scores(simd, keys, first, &queries, scores.as_flattened_mut());
            simd.vectorized(
                #[inline(always)]
                || {
                    for (row, (scores, sums)) in scores.iter_mut().zip(task.sums.chunks_exact_mut(width)).enumerate() {
                        let mask = masks[row / self.group];
                        soften(scores, mask, self.op.softmax.scale, &mut task.peaks[row], &mut task.totals[row], sums);
                    }
                },
            );
            let count = SPAN.min(task.positions.end - first);
            self.values.0.mix(simd, values, first, count, scores.as_flattened(), &mut task.sums);
        }
    }

    fn combine(&self, splits: &[Task]) {
        let (Task { columns, kv_head, .. }, width) = (&splits[0], self.keys.0.cache.head_width);
        let (place, mut sums) = (self.frame.plan.place(self.op.output), vec![0.0; width]);
        for row in 0..columns.len() * self.group {
            let column = columns.start + row / self.group;
            let head = kv_head * self.group + row % self.group;
            let sink = self.op.softmax.sinks.as_ref().map(|sinks| sinks[head]);
            let peak = splits.iter().fold(sink.unwrap_or(f32::MIN), |peak, split| peak.max(split.peaks[row]));
            let share = |split: &Task| math::exp(split.peaks[row] - peak);
            let total: f32 = splits.iter().map(|split| share(split) * split.totals[row]).sum();
            let total = total + sink.map_or(0.0, |sink| math::exp(sink - peak));
            sums.fill(0.0);
            for split in splits {
                let (share, terms) = (share(split) / total, &split.sums[row * self.keys.0.width..]);
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += share * term);
            }
            // SAFETY: one task has each head of each column.
            unsafe { self.frame.write(place, column, head * width, &sums) };
        }
    }
}

/// Turns scores into weights relative to the highest so far, and rescales what came before.
#[inline(always)]
fn soften(scores: &mut [f32; SPAN], mask: u64, scale: f32, peak: &mut f32, total: &mut f32, sums: &mut [f32]) {
    for score in scores.iter_mut() {
        *score *= scale;
    }
    if mask != u64::MAX {
        for (index, score) in scores.iter_mut().enumerate() {
            *score = if mask >> index & 1 == 1 { *score } else { f32::NEG_INFINITY };
        }
    }
    let highest = math::max(scores);
    if highest > *peak {
        let fade = math::exp(std::mem::replace(peak, highest) - highest);
        *total *= fade;
        for sum in sums {
            *sum *= fade;
        }
    }
    let peak = *peak;
    for score in scores.iter_mut() {
        *score = math::exp(*score - peak);
    }
    *total += math::sum(scores);
}

pub(super) fn select<S: Simd>(frame: Frame<S>, pool: &mut Pool, op: &Select, caches: &[Memory]) {
    let pages = Pages::new(frame.plan.graph.caches[op.keys.0], frame.plan.graph.context);
    rows::fill(frame, pool, op.output, |index| {
        let column = frame.step.columns[index];
        let complete = (column.cache_index + 1) / pages.cache.block;
        let mut blocks: Vec<_> = (0..complete).collect();
        if complete > op.count {
            let (keys, queries) = (pages.head(&caches[op.keys.0], column.slot, 0), frame.row(op.queries, index));
            let (mut by_head, mut scores) = (vec![[0.0; SPAN]; op.heads], Vec::new());
            for first in (0..complete).step_by(SPAN) {
                pages.scores(frame.simd, keys, first, &queries, by_head.as_flattened_mut());
                scores.extend((0..SPAN).map(|entry| by_head.iter().fold(0.0, |sum, head| sum + head[entry].max(0.0))));
            }
            blocks.select_nth_unstable_by(op.count, |&a, &b| f32::total_cmp(&scores[b], &scores[a]).then(a.cmp(&b)));
            blocks.truncate(op.count);
        }
        let mut mask = vec![0u32; op.output.width];
        blocks.into_iter().chain([complete]).for_each(|block| mask[block / 32] |= 1 << (block % 32));
        bytemuck::cast_vec(mask)
    });
}
