//! Norms and rotates heads, and stores them for attention.

use std::f32::consts::TAU;

use super::{
    cache::Pages,
    frame::Frame,
    math,
    memory::{Memory, Shared},
    pool::Pool,
    simd::Simd,
};
use crate::{
    plan::{Angles, Heads, Pairing, Rope, Target},
    weights::UNIT,
};

pub(super) fn rope<S: Simd>(frame: Frame<S>, pool: &mut Pool, op: &Rope, caches: &mut [Memory]) {
    let (columns, graph) = (&frame.step.columns, &frame.plan.graph);
    let padded = op.head_width.next_multiple_of(UNIT);
    let mut stored = vec![Vec::new(); columns.len()];
    pool.for_each(stored.iter_mut(), |column, stored| {
        let mut turns = (usize::MAX, Vec::new());
        for set in &op.sets {
            let block = if let Target::Cache(id) = set.target { graph.caches[id.0].block } else { 1 };
            // A block is turned to the position of its first token.
            let position = columns[column].rope_position.saturating_sub(columns[column].cache_index % block);
            if set.rotate && turns.0 != position {
                turns = (position, sines_and_cosines(&op.angles, position));
            }
            let heads = frame.view(&set.input, column, 1);
            let heads = frame.simd.vectorized(
                #[inline(always)]
                || transform(op, set, heads, &turns.1),
            );
            if let Target::Value(output) = set.target {
                // SAFETY: one task has each column.
                unsafe { frame.write(frame.plan.place(output), column, 0, &heads) };
            }
            stored.push(heads);
        }
    });

    // Neighbouring columns share pages, so here the tasks are heads.
    for (index, set) in op.sets.iter().enumerate() {
        let Target::Cache(id) = set.target else { continue };
        let (cache, memory) = (graph.caches[id.0], Shared::new(&mut caches[id.0]));
        let pages = Pages::new(cache, graph.context);
        let tasks = if columns.len() > 4 { cache.heads } else { 1 };
        pool.run(tasks, &|task| {
            for head in (task..cache.heads).step_by(tasks) {
                for (column, stored) in columns.iter().zip(&stored) {
                    if (column.cache_index + 1).is_multiple_of(cache.block) {
                        let offset = pages.head_range(column.slot, head).start;
                        // SAFETY: one task has each head.
                        let into = unsafe { memory.write(offset, pages.head_bytes()) };
                        pages.store(
                            frame.simd,
                            into,
                            column.cache_index / cache.block,
                            &stored[index][head * padded..][..padded],
                        );
                    }
                }
            }
        });
    }
}

fn sines_and_cosines(angles: &Angles, position: usize) -> Vec<(f32, f32)> {
    let turn = |frequency: &u32| {
        let (sin, cos) = (frequency.wrapping_mul(position as u32) as i32 as f32 * (TAU / 2f32.powi(32))).sin_cos();
        (sin * angles.gain, cos * angles.gain)
    };
    angles.frequencies.iter().map(turn).collect()
}

/// The heads normed, rotated and padded.
#[inline(always)]
fn transform(op: &Rope, set: &Heads, mut heads: Vec<f32>, turns: &[(f32, f32)]) -> Vec<f32> {
    let (width, padded) = (op.head_width, op.head_width.next_multiple_of(UNIT));
    if let Some(weight) = &set.norm {
        math::normalize(&mut heads, weight, width, op.epsilon);
    }
    for head in heads.chunks_exact_mut(width).filter(|_| set.rotate) {
        if op.angles.pairing == Pairing::Adjacent {
            for ([a, b], (sin, cos)) in head.as_chunks_mut().0.iter_mut().zip(turns) {
                (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
            }
        } else {
            let (first, second) = head.split_at_mut(turns.len());
            for ((a, b), (sin, cos)) in first.iter_mut().zip(second).zip(turns) {
                (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
            }
        }
    }
    if width == padded {
        return heads;
    }
    heads.chunks_exact(width).flat_map(|head| head.iter().copied().chain([0.0; UNIT]).take(padded)).collect()
}
