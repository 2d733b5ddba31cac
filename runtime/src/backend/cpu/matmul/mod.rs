//! Matrix multiplication on the CPU, in three steps.
//!
//! 1. The columns of activations are sorted by expert and divided into strips, which a kernel takes in one call.
//! 2. Each strip is prepared: normed if the op says so, and quantised to int8 if the weights are quantised.
//! 3. The threads share out the bands of weights. Each multiplies its bands by a panel of strips, and writes the
//!    outputs.
//!
//! A vector has one lane for each of a tile's 16 rows, so a kernel multiplies weights by a broadcast activation and
//! never sums across lanes. Each sum takes its terms in the same order in every kernel, which gives batch invariance.

mod codebook;
mod decode;
mod dense;
mod int8;
mod job;
mod kernels;
mod paired;
mod panel;
mod schedule;
mod skewed;
mod small_book;
mod ternary;
mod tiles;
mod unpacked;

use std::ops::Range;

use job::MatmulJob;
use kernels::Kernels;
use panel::Operands;
use schedule::{Columns, Strip};
use ternary::stored_format;
use tiles::{TILES_PER_BAND, tile_band};

use super::{frame::Frame, math, pool::Pool, simd::Simd};
use crate::{
    plan::Matmul,
    weights::{Stack, TILE_ROWS, UNIT},
};

/// The memory that the tiles of one band take.
fn band_bytes(stack: &Stack) -> usize {
    stored_format(stack.format()).layout().band_bytes(stack.width())
}

/// The memory that all the tiles of a stack take.
pub(super) fn stored_bytes(stack: &Stack) -> u64 {
    stack.bands() as u64 * band_bytes(stack) as u64
}

/// Stores `bands` in the stack's `weights`, from its band `first_band` on.
pub(super) fn store<S: Simd>(simd: S, stack: &Stack, first_band: usize, bands: &[u8], weights: &mut [u8]) {
    let layout = stack.format().layout();
    let is_expanded = stored_format(stack.format()) != stack.format();
    let mut base3 = vec![0; if is_expanded { stack.band_bytes() } else { 0 }];
    let targets = weights.chunks_exact_mut(band_bytes(stack)).skip(first_band);
    for (band, tiles) in bands.chunks_exact(stack.band_bytes()).zip(targets) {
        if is_expanded {
            tile_band(layout, stack.width(), band, &mut base3);
            ternary::expand(simd, &base3, tiles);
        } else {
            tile_band(layout, stack.width(), band, tiles);
        }
    }
}

/// A row of a stored matrix, padded to whole units.
pub(super) fn row<S: Simd>(simd: S, stack: &Stack, weights: &[u8], row: usize) -> Vec<f32> {
    let kernels = Kernels::of(stack.format());
    let tile_bytes = band_bytes(stack) / TILES_PER_BAND;
    let tile = &weights[row / TILE_ROWS * tile_bytes..][..tile_bytes];
    let mut values = vec![0.0; stack.width().next_multiple_of(UNIT)];
    (kernels.row)(simd, tile, row % TILE_ROWS, &mut values);
    values
}

/// Runs `op`. `next_weights` are the addresses that the matmul after this one reads, which idle threads prefetch.
pub(super) fn matmul<S: Simd>(
    frame: Frame<S>,
    pool: &mut Pool,
    op: &Matmul,
    stack: &Stack,
    weights: &[u8],
    next_weights: Range<usize>,
    scratch: &mut Vec<u32>,
) {
    let kernels = Kernels::<S>::of(stack.format());
    let columns = Columns::of(frame, op, kernels.wide_columns);

    if columns.sorted.is_empty() {
        return;
    }

    let column_words = op.input.stride() / UNIT * kernels.unit_words;
    let prepared_words = columns.sorted.len() * column_words;
    if scratch.len() < prepared_words {
        scratch.resize(prepared_words, 0);
    }
    let mut rest = &mut scratch[..];
    let prepared_strips = columns.strips.iter().filter_map(|strip| rest.split_off_mut(..strip.len() * column_words));
    pool.for_each(prepared_strips, |index, into| prepare(frame, op, &kernels, &columns, &columns.strips[index], into));

    let bands = stack.bands_per_expert();
    let panels = columns.panels(bands, pool.threads());
    let tasks_per_panel = schedule::tasks_per_panel(stack, panels.len(), pool.threads());
    let operands = Operands::new(kernels, stored_format(stack.format()).layout(), stack.width(), weights, scratch);
    let job = MatmulJob { frame, op, stack, columns: &columns.sorted, operands };
    pool.run_before(next_weights, panels.len() * tasks_per_panel, &|task| {
        let panel = panels[task / tasks_per_panel];
        let share = task % tasks_per_panel;
        let first_band = share * bands / tasks_per_panel;
        let end_band = (share + 1) * bands / tasks_per_panel;
        job.run(panel, first_band..end_band);
    });
}

/// Reads the activations of a strip, and stores them in the form that the kernels take.
fn prepare<S: Simd>(
    frame: Frame<S>,
    op: &Matmul,
    kernels: &Kernels<S>,
    columns: &Columns,
    strip: &Strip,
    into: &mut [u32],
) {
    let output = op.parts[0].output;
    let mut values = vec![0.0; op.input.stride()];
    for (index, column) in columns.sorted[strip.columns.clone()].iter().enumerate() {
        // The experts of a token may all read one row of the input.
        let input_row = column.output_row * op.input.repeat / output.repeat;
        frame.read(op.input, input_row, 0, &mut values[..op.input.width]);
        if let Some(norm) = &op.norm {
            frame.simd.vectorized(
                #[inline(always)]
                || math::normalize(&mut values[..norm.group], &norm.weight, norm.group, norm.epsilon),
            );
        }
        (kernels.prepare)(frame.simd, &values, into, index, strip.len());
    }
}
