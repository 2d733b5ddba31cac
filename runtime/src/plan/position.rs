//! Where a token lies, for RoPE.

/// A token's place on three axes. In text they are all equal, and in a picture the row and the column are its patch's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub time: usize,
    pub row: usize,
    pub column: usize,
}

/// `parts/heads.wgsl` knows them by their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Axis {
    Time = 0,
    Row = 1,
    Column = 2,
}

impl Position {
    pub fn text(position: usize) -> Self {
        Self { time: position, row: position, column: position }
    }

    pub fn on(self, axis: Axis) -> usize {
        match axis {
            Axis::Time => self.time,
            Axis::Row => self.row,
            Axis::Column => self.column,
        }
    }

    /// So far back on every axis, but not before zero.
    pub fn back(self, distance: usize) -> Self {
        let [time, row, column] = [self.time, self.row, self.column].map(|at| at.saturating_sub(distance));
        Self { time, row, column }
    }
}
