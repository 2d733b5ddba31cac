//! What a plan is specialised for: the size of its steps, and what its device prefers.

use super::{Extent, Wanted};
use crate::weights::{Format, FormatSet};

/// The most columns that one sequence has in a decode step: its last token, and the drafts after that.
pub(crate) const MAX_DECODE_RUN: usize = 4;
/// The most columns in a GPU's decode step, of all its sequences together.
pub(crate) const MAX_DECODE_COLUMNS: usize = 32;
/// The most columns in any step.
pub(crate) const MAX_COLUMNS: usize = 512;
/// Each count of columns up to this has a plan of its own. Larger steps share a few plans, which have room to spare.
pub(crate) const MAX_EXACT_COUNT: usize = MAX_DECODE_RUN;

/// A count over [`MAX_EXACT_COUNT`] is a capacity, and a step may use less of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub columns: usize,
    /// The columns that go on to the output matrix.
    pub outputs: usize,
    pub wanted: Wanted,
    /// Whether it is a decode step of several sequences, which together have over [`MAX_DECODE_RUN`] columns.
    pub batched: bool,
    /// Whether its steps give rows to the graph's overlays.
    pub overlaid: bool,
    pub preferences: Preferences,
}

/// How a device wants its ops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Preferences {
    /// Whether every kernel is batch-invariant, in a step of any width, as on the CPU. Such a device's matmul norms and
    /// quantises its own input, and its dispatches cost too little to be worth folding.
    pub batch_invariant: bool,
    /// The weight types that take int8 input when decoding, and in a prompt.
    pub decode_int8: FormatSet,
    pub prompt_int8: FormatSet,
}

impl Shape {
    pub fn count(self, extent: Extent) -> usize {
        match extent {
            Extent::Columns => self.columns,
            Extent::Outputs => self.outputs,
        }
    }

    /// Whether rows of this extent take the decode kernels. Those are batch-invariant: a column's bits do not depend on
    /// its neighbours.
    pub fn is_decode(self, extent: Extent) -> bool {
        self.batched || self.count(extent) <= MAX_DECODE_RUN
    }

    /// Whether a matmul norms its own float input.
    pub fn fuses_norms(self, extent: Extent) -> bool {
        self.preferences.batch_invariant || self.is_decode(extent)
    }

    pub fn takes_int8(self, format: Format, extent: Extent) -> bool {
        let formats = if self.is_decode(extent) { self.preferences.decode_int8 } else { self.preferences.prompt_int8 };
        formats.contains(format)
    }
}
