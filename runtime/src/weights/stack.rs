//! The matrices of one dispatch, stacked into the bands that a device stores.

use std::ops::Range;

use super::{BAND, Format, Matrix, TILE_ROWS, repack::repack_row};
use crate::Result;

/// The rows behind one output of a matmul.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PartRows {
    Plain(Matrix),
    /// Gate and up, which alternate in tiles.
    Paired(Matrix, Matrix),
}

impl PartRows {
    pub fn first(&self) -> &Matrix {
        let (Self::Plain(first) | Self::Paired(first, _)) = self;
        first
    }

    pub fn matrices(&self) -> Vec<&Matrix> {
        match self {
            Self::Plain(matrix) => vec![matrix],
            Self::Paired(gate, up) => vec![gate, up],
        }
    }

    pub fn outputs_per_band(&self) -> usize {
        if matches!(self, Self::Paired(..)) { TILE_ROWS } else { BAND }
    }

    pub fn bands(&self) -> usize {
        self.first().rows.div_ceil(self.outputs_per_band())
    }

    /// Where row `row` of matrix `matrix` lies among these bands.
    pub fn position(&self, matrix: usize, row: usize) -> usize {
        let per_band = self.outputs_per_band();
        row / per_band * BAND + matrix * TILE_ROWS + row % per_band
    }
}

/// Parts of one format and width, each padded to whole bands with zero rows. Experts follow one another.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stack {
    pub parts: Vec<PartRows>,
}

/// Bands of one part of one expert: what the loader holds in memory at a time.
#[derive(Clone, Debug)]
pub(crate) struct LoadChunk {
    /// In the whole stack.
    pub first_band: usize,
    part: usize,
    expert: usize,
    bands: Range<usize>,
}

/// Small enough to stay in a core's cache from the read to the upload. In a browser each read is a round trip.
const LOAD_CHUNK_BYTES: usize = if cfg!(target_family = "wasm") { 8 << 20 } else { 256 << 10 };

impl Stack {
    pub fn format(&self) -> Format {
        self.parts[0].first().format()
    }

    pub fn width(&self) -> usize {
        self.parts[0].first().width()
    }

    pub fn experts(&self) -> usize {
        self.parts[0].first().experts.len()
    }

    pub fn bands_per_expert(&self) -> usize {
        self.parts.iter().map(PartRows::bands).sum()
    }

    pub fn bands(&self) -> usize {
        self.experts() * self.bands_per_expert()
    }

    pub fn band_bytes(&self) -> usize {
        self.format().layout().band_bytes(self.width())
    }

    pub fn bytes(&self) -> u64 {
        self.bands() as u64 * self.band_bytes() as u64
    }

    /// Each tensor's name, once.
    pub fn names(&self) -> Vec<String> {
        let mut seen = std::collections::HashSet::new();
        let names = self.parts.iter().flat_map(PartRows::matrices).flat_map(Matrix::names);
        names.filter(|name| seen.insert(*name)).map(str::to_owned).collect()
    }

    pub fn load_chunks(&self) -> Vec<LoadChunk> {
        let (step, mut first_band, mut chunks) = ((LOAD_CHUNK_BYTES / self.band_bytes()).max(1), 0, Vec::new());
        for expert in 0..self.experts() {
            for (part, rows) in self.parts.iter().enumerate() {
                for start in (0..rows.bands()).step_by(step) {
                    let bands = start..rows.bands().min(start + step);
                    chunks.push(LoadChunk { first_band: first_band + start, part, expert, bands });
                }
                first_band += rows.bands();
            }
        }
        chunks
    }

    /// Reads a chunk and repacks it into bands.
    pub async fn read(&self, chunk: &LoadChunk) -> Result<Vec<u8>> {
        let (part, format, width, band_bytes) =
            (&self.parts[chunk.part], self.format(), self.width(), self.band_bytes());
        let per_band = part.outputs_per_band();
        let rows = chunk.bands.start * per_band..part.first().rows.min(chunk.bands.end * per_band);
        let mut bands = vec![0; chunk.bands.len() * band_bytes];
        for (index, matrix) in part.matrices().into_iter().enumerate() {
            let stored = matrix.read(chunk.expert, rows.clone()).await?;
            for (row, stored) in stored.chunks_exact(format.bytes(width)).enumerate() {
                let position = part.position(index, row);
                repack_row(format, stored, width, &mut bands[position / BAND * band_bytes..], position % BAND);
            }
        }
        Ok(bands)
    }
}
