//! The learnt positions of a square of patches, fitted to the grid of any view.

use super::Tower;
use crate::{
    Result,
    checkpoint::Tensors,
    image::{Size, processor::Place},
};

pub(super) const POSITION_TABLE: &str = "v.position_embd";

#[derive(Clone, Copy)]
pub(super) enum Interpolation {
    /// A patch takes the entry in which its top left corner lies.
    Nearest,
    /// The corner patches take the corner entries, and the others lie evenly between.
    Bilinear,
}

pub(crate) struct PositionTable {
    /// A row for each entry of the square.
    rows: Vec<f32>,
    width: usize,
    side: usize,
    interpolation: Interpolation,
}

impl PositionTable {
    pub(super) fn read(tower: &Tower, tensors: &mut Tensors) -> Result<Self> {
        let &Tower { width, table_side: side, interpolation, .. } = tower;
        let rows = tensors.vector(&format!("{POSITION_TABLE}.weight"), &[side * side, width])?;
        Ok(Self { rows, width, side, interpolation })
    }

    /// Appends the position of one patch of `grid`.
    pub fn append(&self, grid: Size, place: Place, into: &mut Vec<f32>) {
        let start = into.len();
        into.resize(start + self.width, 0.0);
        for (row, row_share) in self.neighbours(place.row, grid.height) {
            for (column, column_share) in self.neighbours(place.column, grid.width) {
                let entry = &self.rows[(row * self.side + column) * self.width..];
                for (sum, value) in into[start..].iter_mut().zip(entry) {
                    *sum += row_share * column_share * value;
                }
            }
        }
    }

    /// Along one axis, the entries that make up patch `index` of `count`, each with its share.
    fn neighbours(&self, index: usize, count: usize) -> impl Iterator<Item = (usize, f32)> {
        let last = self.side - 1;
        let exact = match self.interpolation {
            Interpolation::Nearest => (index * self.side / count) as f32,
            Interpolation::Bilinear => (index * last) as f32 / (count - 1).max(1) as f32,
        };
        let before = exact as usize;
        let shares = [(before, 1.0 - exact.fract()), (last.min(before + 1), exact.fract())];
        shares.into_iter().filter(|&(_, share)| share > 0.0)
    }
}
