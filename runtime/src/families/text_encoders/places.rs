//! What BERT adds to a token's embedding: a row for its position, and one for the text of a pair that it is in.
//!
//! The host looks these up, and gives their sums to the graph as an input.

use std::sync::Arc;

use crate::{Result, checkpoint::Tensors, error::ensure, weights::Tensor};

/// The graph's input.
pub(crate) const PLACES: &str = "places";

const POSITIONS: &str = "position_embd.weight";
const SEGMENTS: &str = "token_types.weight";
/// A pair has two texts.
const MAX_SEGMENTS: usize = 2;

/// Which row of the table of positions a token takes.
#[derive(Clone, Copy)]
pub(super) enum Numbering {
    FromZero,
    /// RoBERTa gives its padding token the row of that token's id, and counts the other tokens from the next row.
    AfterPad(u32),
}

impl Numbering {
    pub fn first(self) -> usize {
        match self {
            Self::FromZero => 0,
            Self::AfterPad(pad) => (pad as usize).saturating_add(1),
        }
    }
}

/// The two tables, while they are still in their file.
pub(super) struct PlaceTables {
    numbering: Numbering,
    positions: Arc<Tensor>,
    /// The rows of `positions` that the longest text reaches.
    reached: usize,
    segments: Option<Arc<Tensor>>,
}

pub(crate) struct Places {
    numbering: Numbering,
    width: usize,
    positions: Vec<f32>,
    /// One row or two.
    segments: Vec<f32>,
}

impl PlaceTables {
    /// For texts of up to `limit` tokens.
    pub fn find(tensors: &mut Tensors, numbering: Numbering, width: usize, limit: usize) -> Result<Self> {
        let positions = tensors.table(POSITIONS)?;
        let segments = if tensors.has(SEGMENTS) { Some(tensors.table(SEGMENTS)?) } else { None };
        let origin = &tensors.origin;
        for table in segments.iter().chain([&positions]) {
            ensure!(table.width == width, InvalidModel, "{origin}: the rows of {} are not {width} wide", table.name);
        }
        let reached = numbering.first() + limit;
        ensure!(reached <= positions.rows, InvalidModel, "{origin}: {} has fewer than {reached} rows", positions.name);
        Ok(Self { numbering, positions, reached, segments })
    }

    pub async fn read(self) -> Result<Places> {
        let width = self.positions.width;
        let segments = match &self.segments {
            Some(table) => first_rows(table, table.rows.min(MAX_SEGMENTS)).await?,
            None => vec![0.0; width],
        };
        let positions = first_rows(&self.positions, self.reached).await?;
        Ok(Places { numbering: self.numbering, width, positions, segments })
    }
}

async fn first_rows(table: &Tensor, rows: usize) -> Result<Vec<f32>> {
    Ok(table.format.decode(&table.read(0..rows).await?))
}

impl Places {
    /// A row for each of `tokens`, which must be within the limit. The second text starts at `second_segment`.
    pub fn rows(&self, tokens: &[u32], second_segment: usize) -> Vec<f32> {
        let width = self.width;
        // A model with one row, such as RoBERTa, has it for both texts.
        let segments = [&self.segments[..width], &self.segments[self.segments.len() - width..]];
        let mut rows = Vec::with_capacity(tokens.len() * width);
        let mut next = self.numbering.first();
        for (index, &token) in tokens.iter().enumerate() {
            let position = match self.numbering {
                Numbering::AfterPad(pad) if token == pad => pad as usize,
                _ => {
                    next += 1;
                    next - 1
                }
            };
            let of_position = &self.positions[position * width..][..width];
            let of_segment = segments[usize::from(index >= second_segment)];
            rows.extend(of_position.iter().zip(of_segment).map(|(position, segment)| position + segment));
        }
        rows
    }
}
