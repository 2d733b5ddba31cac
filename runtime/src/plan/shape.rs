//! What a plan is specialised for: the size of its steps, and what its device prefers.

use super::{Extent, Wanted};
use crate::weights::{Format, FormatSet};

/// The most columns that one sequence has in a decode step, and that share one decoding of the weights in a mat-vec.
pub(crate) const NARROW: usize = 4;
/// The most columns in a GPU's decode step, of all its sequences together.
pub(crate) const MAX_DECODE_COLUMNS: usize = 32;
/// The most columns in any step.
pub(crate) const MAX_COLUMNS: usize = 512;

/// A count over [`NARROW`] is a capacity; a step may use less of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub columns: usize,
    /// Columns that go on to the output matrix.
    pub outputs: usize,
    pub wanted: Wanted,
    /// It is a decode step of several sequences, though it has over [`NARROW`] columns.
    pub batched: bool,
    pub preferences: Preferences,
}

/// How a device wants its ops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Preferences {
    /// A column has the same bits in a step of any width, as on the CPU. Such a device's matmul norms and quantises its
    /// own input, and its dispatches cost too little to be worth folding.
    pub uniform: bool,
    /// The weight types that take int8 input when decoding, and in a prompt.
    pub decode_int8: FormatSet,
    pub prompt_int8: FormatSet,
}

impl Shape {
    /// Whether rows of this extent take the decode kernels, in which a column's bits do not depend on its neighbours.
    pub fn is_decode(self, extent: Extent) -> bool {
        let rows = if extent == Extent::Columns { self.columns } else { self.outputs };
        self.batched || rows <= NARROW
    }

    /// Whether a matmul norms its own float input.
    pub fn fuses_norms(self, extent: Extent) -> bool {
        self.preferences.uniform || self.is_decode(extent)
    }

    pub fn takes_int8(self, format: Format, extent: Extent) -> bool {
        let formats = if self.is_decode(extent) { self.preferences.decode_int8 } else { self.preferences.prompt_int8 };
        formats.contains(format)
    }
}
