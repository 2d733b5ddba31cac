//! Norms and rotates heads, and stores them for attention.

use std::f32::consts::TAU;

use super::{
    cache::CacheLayout,
    frame::Frame,
    math,
    pieces::{PartMemory, Pieces},
    pool::Pool,
    simd::Simd,
};
use crate::{
    backend::Piece,
    plan::{Angles, Axis, CacheId, Heads, Pairing, Position, QueryGrowth, Rope, Target},
    weights::UNIT,
};

/// A step of at most this many columns stores so little that one thread does it.
const MAX_COLUMNS_FOR_ONE_THREAD: usize = 4;

/// The rotation of one pair of dimensions, with the gain.
#[derive(Clone, Copy)]
struct SinCos {
    sin: f32,
    cos: f32,
}

impl SinCos {
    #[inline(always)]
    fn apply(self, first: &mut f32, second: &mut f32) {
        let turned_first = *first * self.cos - *second * self.sin;
        let turned_second = *first * self.sin + *second * self.cos;
        *first = turned_first;
        *second = turned_second;
    }
}

/// One column's heads for each set of the op: normed, rotated and padded.
type HeadsBySet = Vec<Vec<f32>>;

pub(super) fn rope<S: Simd>(frame: Frame<S>, pool: &mut Pool, op: &Rope, pieces: &Pieces) {
    let mut by_column = vec![HeadsBySet::new(); frame.step.columns.len()];
    pool.for_each(by_column.iter_mut(), |column, heads| *heads = transform_column(frame, op, column));
    for (index, set) in op.sets.iter().enumerate() {
        if let Target::Cache(id) = set.target {
            store_set(frame, pool, id, pieces.cache(id), &by_column, index);
        }
    }
}

/// Transforms every set of one column, and writes those whose target is a value.
fn transform_column<S: Simd>(frame: Frame<S>, op: &Rope, index: usize) -> HeadsBySet {
    let column = frame.step.columns[index];
    let mut by_set = Vec::new();
    // Sets mostly have the same position, and then share their sines and cosines.
    let mut turns = Vec::new();
    let mut position_of_turns = None;
    for (number, set) in op.sets.iter().enumerate() {
        let block = match set.target {
            Target::Cache(id) => frame.plan.graph.caches[id.0].block,
            Target::Value(_) => 1,
        };
        // A block is turned to the position of its first token.
        let position = column.rope_position.back(column.cache_index % block);
        if set.rotate && position_of_turns != Some(position) {
            turns = turns_at(&op.angles, position, column.long_rope);
            position_of_turns = Some(position);
        }
        let heads = frame.view(&set.input, index, 1);
        let mut heads = frame.simd.vectorized(
            #[inline(always)]
            || transform(op, set, heads, &turns),
        );
        if number == 0
            && let Some(QueryGrowth { strength, period }) = op.angles.query_growth
        {
            let factor = 1.0 + strength * ((position.time / period) as f32).ln_1p();
            for element in &mut heads {
                *element *= factor;
            }
        }
        if let Target::Value(output) = set.target {
            // SAFETY: one task has each column.
            unsafe { frame.write(frame.plan.place(output), index, 0, &heads) };
        }
        by_set.push(heads);
    }
    by_set
}

/// Stores the heads of one set in their cache. Neighbouring columns share tiles, so the tasks are heads.
fn store_set<S: Simd>(
    frame: Frame<S>,
    pool: &mut Pool,
    id: CacheId,
    memory: PartMemory,
    by_column: &[HeadsBySet],
    set: usize,
) {
    let columns = &frame.step.columns;
    let cache = frame.plan.graph.caches[id.0];
    let layout = CacheLayout::new(cache);
    // For each column that ends a block: its page, and its entry there.
    let mut places = Vec::new();
    for (run, state) in frame.step.runs_with_state() {
        places.extend(run.iter().map(|column| {
            (column.cache_index + 1).is_multiple_of(cache.block).then(|| {
                let place = cache.place_of(column.cache_index / cache.block);
                let page = state.table(Piece::of(&cache)).nth(place.nth_page);
                (page.expect("a valid step has the pages that it writes") as usize, place.in_page)
            })
        }));
    }
    let tasks = if columns.len() > MAX_COLUMNS_FOR_ONE_THREAD { cache.heads } else { 1 };
    pool.run(tasks, &|task| {
        for head in (task..cache.heads).step_by(tasks) {
            let bytes = layout.head(head);
            for (place, by_set) in places.iter().zip(by_column) {
                let Some((page, entry)) = *place else { continue };
                // SAFETY: one task has each head.
                let into = unsafe { memory.write(page, bytes.clone()) };
                layout.store(frame.simd, into, entry, &by_set[set][head * layout.width..][..layout.width]);
            }
        }
    });
}

fn turns_at(angles: &Angles, position: Position, is_long: bool) -> Vec<SinCos> {
    /// Frequencies count in steps of 2⁻³² turns.
    const RADIANS_PER_STEP: f32 = TAU / (1u64 << 32) as f32;
    let turn = |(pair, frequency): (usize, &u32)| {
        let axis = angles.axes.as_ref().map_or(Axis::Time, |axes| axes[pair]);
        // Wrapping drops the whole turns, and reading the rest as signed gives an angle from −π to π.
        let steps = frequency.wrapping_mul(position.on(axis) as u32) as i32;
        let angle = steps as f32 * RADIANS_PER_STEP;
        let (sin, cos) = angle.sin_cos();
        SinCos { sin: sin * angles.gain, cos: cos * angles.gain }
    };
    let frequencies = angles.long_frequencies.as_ref().filter(|_| is_long).unwrap_or(&angles.frequencies);
    frequencies.iter().enumerate().map(turn).collect()
}

/// Norms and rotates the heads of one set, and pads each to whole units.
#[inline(always)]
fn transform(op: &Rope, set: &Heads, mut heads: Vec<f32>, turns: &[SinCos]) -> Vec<f32> {
    let width = op.head_width;
    if let Some(weight) = &set.norm {
        math::normalize(&mut heads, weight, width, op.epsilon);
    }
    if set.rotate {
        for head in heads.chunks_exact_mut(width) {
            rotate(head, op.angles.pairing, turns);
        }
    }
    if width.is_multiple_of(UNIT) { heads } else { pad_heads(&heads, width) }
}

/// Dimensions past the last pair are left as they are.
#[inline(always)]
fn rotate(head: &mut [f32], pairing: Pairing, turns: &[SinCos]) {
    match pairing {
        Pairing::Adjacent => {
            for ([first, second], turn) in head.as_chunks_mut().0.iter_mut().zip(turns) {
                turn.apply(first, second);
            }
        }
        Pairing::Halves => {
            let (firsts, seconds) = head.split_at_mut(turns.len());
            for ((first, second), turn) in firsts.iter_mut().zip(seconds).zip(turns) {
                turn.apply(first, second);
            }
        }
    }
}

fn pad_heads(heads: &[f32], width: usize) -> Vec<f32> {
    let padded_width = width.next_multiple_of(UNIT);
    let mut padded = vec![0.0; heads.len() / width * padded_width];
    for (head, into) in heads.chunks_exact(width).zip(padded.chunks_exact_mut(padded_width)) {
        into[..width].copy_from_slice(head);
    }
    padded
}
