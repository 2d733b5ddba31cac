//! How the work of a matmul is divided: its columns into strips and panels, and its bands into tasks.
//!
//! ```text
//! columns   | expert 0                                  | expert 5   |
//! strips    | wide  | wide  | wide  | wide  | narrow    | narrow     |   one call of a kernel each
//! panels    |                       |                   |            |   each meets a band once
//! ```
//!
//! A task multiplies one panel by a range of bands.

use std::ops::Range;

use super::{band_bytes, kernels::MAX_NARROW_COLUMNS};
use crate::{
    backend::cpu::{frame::Frame, simd::Simd},
    plan::Matmul,
    weights::Stack,
};

/// Each panel reads and unpacks the weights again, so it has as many columns as this if it can.
const PANEL_COLUMNS: usize = 144;
/// Where that leaves the threads too few tasks, panels are narrower, down to this.
const MIN_PANEL_COLUMNS: usize = 48;
const MIN_BANDS_PER_THREAD: usize = 4;

/// A thread that runs out of tasks waits for half of one, on average. So tasks read about this many bytes of weights,
/// within the two limits that follow.
const TASK_BYTES: usize = 64 << 10;
const MIN_TASKS_PER_THREAD: usize = 8;
const MAX_TASKS_PER_THREAD: usize = 64;

/// One vector of activations to multiply. A token has one, or one for each of its chosen experts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RoutedColumn {
    pub expert: usize,
    /// The row of the op's outputs that receives the products.
    pub output_row: usize,
}

/// Columns of one expert, which one call of a kernel takes.
pub(super) struct Strip {
    pub expert: usize,
    /// Indices into [`Columns::sorted`].
    pub columns: Range<usize>,
}

impl Strip {
    pub fn len(&self) -> usize {
        self.columns.len()
    }
}

/// All the columns of a matmul in one step.
pub(super) struct Columns {
    /// They are sorted by expert, so that a prompt reads each chosen expert once.
    pub sorted: Vec<RoutedColumn>,
    pub strips: Vec<Strip>,
}

impl Columns {
    pub fn of<S: Simd>(frame: Frame<S>, op: &Matmul, wide_columns: usize) -> Self {
        let output = op.parts[0].output;
        let column_for = |output_row: usize| {
            let expert = match op.experts {
                Some(chosen) => frame.words(chosen, output_row / output.repeat)[output_row % output.repeat] as usize,
                None => 0,
            };
            RoutedColumn { expert, output_row }
        };
        let needed_rows = (0..frame.step.rows(output)).filter(|&row| frame.needs_row(output, row));
        let mut sorted: Vec<_> = needed_rows.map(column_for).collect();
        sorted.sort_unstable();
        let strips = strips(&sorted, wide_columns);
        Self { sorted, strips }
    }

    /// Divides each expert's strips into panels of about equal size, for `threads` to multiply by `bands`.
    pub fn panels(&self, bands: usize, threads: usize) -> Vec<&[Strip]> {
        let panels_for_threads = (MIN_BANDS_PER_THREAD * threads).div_ceil(bands);
        let most_columns = self.sorted.len().div_ceil(panels_for_threads).clamp(MIN_PANEL_COLUMNS, PANEL_COLUMNS);
        let mut panels = Vec::new();
        for strips in self.strips.chunk_by(|a, b| a.expert == b.expert) {
            let columns: usize = strips.iter().map(Strip::len).sum();
            let strips_per_panel = strips.len().div_ceil(columns.div_ceil(most_columns));
            panels.extend(strips.chunks(strips_per_panel));
        }
        panels
    }
}

/// Each expert's columns make wide strips while there are enough of them, and then narrow ones.
fn strips(sorted: &[RoutedColumn], wide_columns: usize) -> Vec<Strip> {
    let mut strips = Vec::new();
    let mut start = 0;
    for columns in sorted.chunk_by(|a, b| a.expert == b.expert) {
        let expert = columns[0].expert;
        let end = start + columns.len();
        while start < end {
            let left = end - start;
            let count = if left >= wide_columns { wide_columns } else { left.min(MAX_NARROW_COLUMNS) };
            strips.push(Strip { expert, columns: start..start + count });
            start += count;
        }
    }
    strips
}

/// The number of tasks among which each of `panels` divides its expert's bands.
pub(super) fn tasks_per_panel(stack: &Stack, panels: usize, threads: usize) -> usize {
    let bands = stack.bands_per_expert();
    // The panels of a dense matrix each read all of it.
    let passes = if stack.experts() == 1 { panels } else { 1 };
    let bytes = (bands * band_bytes(stack)).saturating_mul(passes);
    let tasks_per_thread = (bytes / TASK_BYTES / threads).clamp(MIN_TASKS_PER_THREAD, MAX_TASKS_PER_THREAD);
    let tasks = threads * tasks_per_thread;
    tasks.div_ceil(panels).min(bands)
}
