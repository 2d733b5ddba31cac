//! Bands as the CPU stores them: two tiles of 16 rows, each transposed so that a vector has a lane for each row.
//!
//! A tile is a sequence of records, one for each block of its rows, so a kernel reads one forward stream. A record
//! holds the block's four planes. Each plane is cut into elements, and the same element of all 16 rows lies together.
//! For Q4_0, whose block has four words of codes and an f16 scale:
//!
//! ```text
//! tile     | record of block 0 | record of block 1 | …
//! record   | word 0 of rows 0..16 | word 1 of rows 0..16 | word 2 … | word 3 … | scales of rows 0..16 |
//!            64 bytes               64 bytes                                     32 bytes
//! ```

use half::f16;

use crate::{
    backend::cpu::simd::LANES,
    weights::{BAND, Codes, Layout, TILE_ROWS},
};

pub(super) const TILES_PER_BAND: usize = BAND / TILE_ROWS;
const _: () = assert!(TILE_ROWS == LANES, "a vector has a lane for each row of a tile");

/// The bytes that one 32-bit element of all the rows takes.
pub(super) const WORDS_BYTES: usize = TILE_ROWS * size_of::<u32>();
/// The bytes that one 16-bit element of all the rows takes.
pub(super) const HALVES_BYTES: usize = TILE_ROWS * size_of::<f16>();

/// How far ahead of a kernel its tile is requested from memory. Hardware prefetchers stop at the end of each page.
/// A busy server's memory answers so late that a quarter of this costs a fifth of the bandwidth.
pub(super) const PREFETCH_BYTES: usize = 8192;

/// The bytes of an element in each plane: a float weight or a word of codes, a word of high bits, a group's scale or
/// offset, and a block's scale or offset. With a codebook, the two in the middle are all that a unit has there.
fn element_bytes(layout: Layout) -> [usize; 4] {
    let [low, high, groups] = match layout.codes {
        Codes::Dense(float) => [float.bytes(), 0, 0],
        Codes::Codebook(coding) => [size_of::<u32>(), coding.unit_planes().high, coding.unit_planes().groups],
        _ => [size_of::<u32>(), size_of::<u32>(), size_of::<u8>()],
    };
    [low, high, groups, size_of::<f16>()]
}

/// Rearranges a band, whose rows have `width` weights, into its two tiles.
pub(super) fn tile_band(layout: Layout, width: usize, band: &[u8], tiles: &mut [u8]) {
    let block_planes = layout.block_planes();
    let row_planes = layout.row_planes(width);
    let record_bytes = TILE_ROWS * block_planes.total();
    let tile_bytes = TILE_ROWS * row_planes.total();

    let mut start_in_band = 0;
    let mut start_in_record = 0;
    for (plane, element_bytes) in element_bytes(layout).into_iter().enumerate() {
        let row_bytes = row_planes.to_array()[plane];
        let bytes_in_record = TILE_ROWS * block_planes.to_array()[plane];
        if bytes_in_record == 0 {
            continue;
        }
        let rows_by_tile = band[start_in_band..][..BAND * row_bytes].chunks_exact(TILE_ROWS * row_bytes);
        for (rows, tile) in rows_by_tile.zip(tiles.chunks_exact_mut(tile_bytes)) {
            let records = tile.chunks_exact_mut(record_bytes);
            let targets = records.map(|record| &mut record[start_in_record..][..bytes_in_record]);
            match element_bytes {
                1 => transpose::<1>(rows, targets),
                2 => transpose::<2>(rows, targets),
                _ => transpose::<4>(rows, targets),
            }
        }
        start_in_band += BAND * row_bytes;
        start_in_record += bytes_in_record;
    }
}

/// Deals the elements of 16 rows, of `N` bytes each, into the lanes of the vectors that fill `targets`.
fn transpose<'a, const N: usize>(rows: &[u8], targets: impl Iterator<Item = &'a mut [u8]>) {
    let elements = rows.as_chunks::<N>().0;
    let row_length = elements.len() / TILE_ROWS;
    let rows: [&[[u8; N]]; TILE_ROWS] = std::array::from_fn(|row| &elements[row * row_length..][..row_length]);
    let mut index = 0;
    for target in targets {
        let target_elements = target.as_chunks_mut::<N>().0;
        for vector in target_elements.as_chunks_mut::<TILE_ROWS>().0 {
            // One check here takes the place of one for each row.
            assert!(index < row_length);
            for lane in 0..TILE_ROWS {
                vector[lane] = rows[lane][index];
            }
            index += 1;
        }
    }
}
