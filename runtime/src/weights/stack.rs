//! The matrices of one dispatch, stacked into the bands that a device stores.
//!
//! Each part gives one output of the matmul, and is padded with zero rows to whole bands. A paired part interleaves
//! gate and up, so that the kernel that has a band has both factors of 16 outputs. With experts, all this repeats for
//! each.
//!
//! ```text
//!          band 0                         band 1                         band 2
//! plain  | rows 0..32                   | rows 32..64                  | rows 64..70, zeros | next part …
//! paired | gate 0..16    | up 0..16     | gate 16..32   | up 16..32    | …
//! ```

use std::{collections::HashSet, ops::Range};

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
    /// The only matrix, or the gate. Up has the same shape and format.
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
        match self {
            Self::Plain(_) => BAND,
            Self::Paired(..) => TILE_ROWS,
        }
    }

    pub fn bands(&self) -> usize {
        self.first().rows.div_ceil(self.outputs_per_band())
    }

    /// Where a row of one of [`Self::matrices`] lies among the rows of this part's bands.
    pub fn position(&self, matrix: usize, row: usize) -> usize {
        let per_band = self.outputs_per_band();
        let band = row / per_band;
        let row_in_band = matrix * TILE_ROWS + row % per_band;
        band * BAND + row_in_band
    }
}

/// Parts of one format and width, each padded to whole bands with zero rows. Experts follow one another.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stack {
    pub parts: Vec<PartRows>,
}

/// Some bands of one part of one expert. The loader holds one chunk in memory at a time.
#[derive(Clone, Debug)]
pub(crate) struct LoadChunk {
    /// The index of its first band in the whole stack.
    pub first_band: usize,
    part: usize,
    expert: usize,
    /// Its bands, counted from the start of the part.
    bands: Range<usize>,
}

/// A chunk stays in a core's cache from the read to the upload. A browser's is larger, since each read is a round trip.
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
        let mut seen = HashSet::new();
        let names = self.parts.iter().flat_map(PartRows::matrices).flat_map(Matrix::names);
        names.filter(|name| seen.insert(*name)).map(str::to_owned).collect()
    }

    /// Divides the stack into chunks, in the order of its bands.
    pub fn load_chunks(&self) -> Vec<LoadChunk> {
        let chunk_bytes = LOAD_CHUNK_BYTES.max(self.parts[0].first().smallest_cheap_read());
        let bands_per_chunk = (chunk_bytes / self.band_bytes()).max(1);
        let mut chunks = Vec::new();
        let mut part_start = 0;
        for expert in 0..self.experts() {
            for (part, rows) in self.parts.iter().enumerate() {
                for start in (0..rows.bands()).step_by(bands_per_chunk) {
                    let end = rows.bands().min(start + bands_per_chunk);
                    chunks.push(LoadChunk { first_band: part_start + start, part, expert, bands: start..end });
                }
                part_start += rows.bands();
            }
        }
        chunks
    }

    /// Reads a chunk and repacks it into bands.
    pub async fn read(&self, chunk: &LoadChunk) -> Result<Vec<u8>> {
        let format = self.format();
        let width = self.width();
        let band_bytes = self.band_bytes();
        let part = &self.parts[chunk.part];
        let first_row = chunk.bands.start * part.outputs_per_band();
        let end_row = part.first().rows.min(chunk.bands.end * part.outputs_per_band());

        let mut bands = vec![0; chunk.bands.len() * band_bytes];
        for (index, matrix) in part.matrices().into_iter().enumerate() {
            let stored = matrix.read(chunk.expert, first_row..end_row).await?;
            for (row, stored) in stored.chunks_exact(format.bytes(width)).enumerate() {
                let position = part.position(index, row);
                let band = &mut bands[position / BAND * band_bytes..];
                repack_row(format, stored, width, band, position % BAND);
            }
        }
        Ok(bands)
    }
}
