//! Matmul on tiles: how columns and bands are shared among threads, and what happens to the sums.

mod decode;
mod dense;
mod int8;
mod tiles;

use std::ops::Range;

use bytemuck::{Zeroable, cast_slice};
pub(super) use tiles::tile_band;

use super::{frame::Frame, math, pool::Pool, simd::Simd};
use crate::{
    plan::{Matmul, Place, Projection},
    weights::{BAND, Format, Stack, TILE_ROWS, UNIT, with_format},
};

/// The narrow kernels, which decode weights as they multiply, take from one column to this many.
const MAX_NARROW_COLUMNS: usize = 4;

/// One for each row of a tile.
type Sums = [f32; TILE_ROWS];
/// Multiplies a tile by a group of prepared columns.
type Multiply<S> = fn(S, &[u8], &[u32], &mut [Sums]);
type Unpack<S> = fn(S, &[u8], &mut [int8::Unpacked]);

/// The kernels of one format. Prepared columns lie in groups, unit by unit.
struct Kernels<S> {
    /// The size of a prepared unit.
    unit_words: usize,
    /// Puts a row of activations into a group, as the given column of so many.
    prepare: fn(S, &[f32], &mut [u32], usize, usize),
    narrow: [Multiply<S>; MAX_NARROW_COLUMNS],
    /// Decodes a tile for `wide`, which otherwise takes it as stored.
    unpack: Option<Unpack<S>>,
    wide: Multiply<S>,
    /// The weights of one row of a tile.
    row: fn(S, &[u8], usize, &mut [f32]),
}

/// A kernel for `S::WIDE_COLUMNS`, which cannot be a const argument itself. Only that one is compiled.
macro_rules! of_wide_columns {
    ($kernel:ident) => {
        if const { S::WIDE_COLUMNS == 12 } {
            $kernel::<S, FORMAT, 12>
        } else if const { S::WIDE_COLUMNS == 4 } {
            $kernel::<S, FORMAT, 4>
        } else {
            $kernel::<S, FORMAT, 2>
        }
    };
}

use of_wide_columns;

/// Prepared columns that meet each band together stay within this, so that they come from the L2 cache.
const PANEL_BYTES: usize = 384 << 10;
/// A thread that runs out of tasks waits for half of one, so a large matrix gets more, of about this size.
const TASK_BYTES: usize = 64 << 10;
const TASKS_PER_THREAD: Range<usize> = 8..64;

fn kernels<S: Simd>(format: Format) -> Kernels<S> {
    fn of<S: Simd, const FORMAT: usize>() -> Kernels<S> {
        if const { Format::ALL[FORMAT].is_float() } {
            dense::kernels::<S, FORMAT>()
        } else {
            int8::kernels::<S, FORMAT>()
        }
    }
    with_format!(format, FORMAT => of::<S, FORMAT>())
}

/// A row of a stored matrix, padded to whole units.
pub(super) fn row<S: Simd>(simd: S, stack: &Stack, weights: &[u8], row: usize) -> Vec<f32> {
    let (mut values, tile_bytes) = (vec![0.0; stack.width().next_multiple_of(UNIT)], stack.band_bytes() / 2);
    (kernels(stack.format()).row)(
        simd,
        &weights[row / TILE_ROWS * tile_bytes..][..tile_bytes],
        row % TILE_ROWS,
        &mut values,
    );
    values
}

/// Columns that one call of a kernel takes, as a range of the sorted rows.
struct Group {
    expert: usize,
    rows: Range<usize>,
}

/// `next_weights` are the addresses that the matmul after this one reads.
pub(super) fn matmul<S: Simd>(
    frame: Frame<S>,
    pool: &mut Pool,
    op: &Matmul,
    stack: &Stack,
    weights: &[u8],
    next_weights: Range<usize>,
    scratch: &mut Vec<u32>,
) {
    let (kernels, output) = (kernels::<S>(stack.format()), op.parts[0].output);
    // Output rows by expert, so that a prompt reads each chosen expert once.
    let expert = |row| op.experts.map_or(0, |experts| frame.words(experts, row / output.repeat)[row % output.repeat]);
    let mut rows: Vec<_> = (0..frame.step.rows(output)).map(|row| (expert(row) as usize, row)).collect();
    rows.sort_unstable();
    let groups = group::<S>(&rows);

    let column_words = op.input.stride() / UNIT * kernels.unit_words;
    scratch.resize(scratch.len().max(rows.len() * column_words), 0);
    let mut rest = &mut scratch[..];
    let prepared = groups.iter().filter_map(|group| rest.split_off_mut(..group.rows.len() * column_words));
    pool.for_each(prepared, |index, prepared| {
        let rows = &rows[groups[index].rows.clone()];
        for (column, (_, row)) in rows.iter().enumerate() {
            let mut values = frame.row(op.input, row * op.input.repeat / output.repeat);
            if let Some(norm) = &op.norm {
                frame.simd.vectorized(
                    #[inline(always)]
                    || math::normalize(&mut values[..norm.group], &norm.weight, norm.group, norm.epsilon),
                );
            }
            (kernels.prepare)(frame.simd, &values, prepared, column, rows.len());
        }
    });

    let most = (PANEL_BYTES / (4 * column_words * S::WIDE_COLUMNS)).max(4);
    let batches = groups.chunk_by(|a, b| a.expert == b.expert);
    let panels: Vec<_> =
        batches.flat_map(|batch| batch.chunks(batch.len().div_ceil(batch.len().div_ceil(most)))).collect();
    let bands = stack.bands_per_expert();
    let tasks =
        (bands * stack.band_bytes() / TASK_BYTES / pool.threads()).clamp(TASKS_PER_THREAD.start, TASKS_PER_THREAD.end);
    let shares = (pool.threads() * tasks).div_ceil(panels.len()).min(bands);
    let job = Job { frame, op, stack, weights, kernels, rows: &rows, prepared: scratch, column_words };
    pool.run_before(next_weights, panels.len() * shares, &|task| {
        let share = task % shares;
        job.run(panels[task / shares], share * bands / shares..(share + 1) * bands / shares);
    });
}

fn group<S: Simd>(rows: &[(usize, usize)]) -> Vec<Group> {
    let (mut groups, mut start) = (Vec::new(), 0);
    for batch in rows.chunk_by(|a, b| a.0 == b.0) {
        let end = start + batch.len();
        while start < end {
            let count =
                if end - start >= S::WIDE_COLUMNS { S::WIDE_COLUMNS } else { MAX_NARROW_COLUMNS.min(end - start) };
            groups.push(Group { expert: batch[0].0, rows: start..start + count });
            start += count;
        }
    }
    groups
}

struct Job<'a, S> {
    frame: Frame<'a, S>,
    op: &'a Matmul,
    stack: &'a Stack,
    weights: &'a [u8],
    kernels: Kernels<S>,
    /// The expert and the output row of each prepared column.
    rows: &'a [(usize, usize)],
    prepared: &'a [u32],
    column_words: usize,
}

impl<S: Simd> Job<'_, S> {
    /// Multiplies `bands` of the panel's expert by the panel's columns.
    fn run(&self, panel: &[Group], bands: Range<usize>) {
        let (simd, kernels, band_bytes) = (self.frame.simd, &self.kernels, self.stack.band_bytes());
        let columns = panel[0].rows.start..panel[panel.len() - 1].rows.end;
        let weights = &self.weights[panel[0].expert * self.stack.bands_per_expert() * band_bytes..];
        let is_wide = columns.len() > MAX_NARROW_COLUMNS && panel[0].rows.len() == S::WIDE_COLUMNS;
        let unpack = kernels.unpack.filter(|_| is_wide);
        let mut unpacked = vec![int8::Unpacked::zeroed(); unpack.map_or(0, |_| self.op.input.stride() / UNIT)];
        let mut sums = vec![[0.0; TILE_ROWS]; 2 * columns.len()];

        let mut first = 0;
        for part in &self.op.parts {
            let place = self.frame.plan.place(part.output);
            for band in bands.start.max(first)..bands.end.min(first + part.rows.bands()) {
                let tiles = weights[band * band_bytes..][..band_bytes].chunks_exact(band_bytes / 2);
                for (tile, sums) in tiles.zip(sums.chunks_exact_mut(columns.len())) {
                    unpack.inspect(|unpack| unpack(simd, tile, &mut unpacked));
                    for Group { rows, .. } in panel {
                        let x = &self.prepared[rows.start * self.column_words..rows.end * self.column_words];
                        let sums = &mut sums[rows.start - columns.start..];
                        match (is_wide && rows.len() == S::WIDE_COLUMNS, unpack) {
                            (true, Some(_)) => (kernels.wide)(simd, cast_slice(&unpacked), x, sums),
                            (true, None) => (kernels.wide)(simd, tile, x, sums),
                            (false, _) => kernels.narrow[rows.len() - 1](simd, tile, x, sums),
                        }
                    }
                }
                let start = (band - first) * part.rows.outputs_per_band();
                simd.vectorized(
                    #[inline(always)]
                    || self.finish(part, place, band, start, &self.rows[columns.clone()], &sums),
                );
            }
            first += part.rows.bands();
        }
    }

    /// Bias, activation and residual for one band, whose outputs begin at `start` in their part.
    #[inline(always)]
    fn finish(
        &self,
        part: &Projection,
        place: Place,
        band: usize,
        start: usize,
        rows: &[(usize, usize)],
        sums: &[Sums],
    ) {
        let count = part.rows.outputs_per_band().min(part.output.width - start);
        for (column, &(_, row)) in rows.iter().enumerate() {
            let mut tiles = [sums[column], sums[rows.len() + column]];
            if let Some(bias) = &self.op.bias {
                add(tiles.as_flattened_mut(), &bias[band * BAND..][..BAND]);
            }
            if let (Some(activation), [gate, up]) = (part.activation, &mut tiles) {
                math::apply(activation, gate);
                for lane in 0..TILE_ROWS {
                    gate[lane] *= up[lane];
                }
            }
            if let Some(residual) = self.op.residual {
                let mut stream = [0.0; BAND];
                self.frame.read(residual, row, start, &mut stream[..count]);
                add(tiles.as_flattened_mut(), &stream);
            }
            // SAFETY: one task has each band of each column.
            unsafe { self.frame.write(place, row, start, &tiles.as_flattened()[..count]) };
        }
    }
}

#[inline(always)]
fn add(sums: &mut [f32], terms: &[f32]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term;
    }
}
