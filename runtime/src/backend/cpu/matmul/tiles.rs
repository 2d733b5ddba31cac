//! Bands as the CPU stores them: two tiles, in which the same word of 16 rows lies together.
//!
//! A tile is a sequence of records, one for each block, so a kernel reads one forward stream. A record holds
//! the block's four planes, each as vectors with a lane for each row. No sum ever crosses lanes.

use crate::weights::{BAND, Codes, Layout, TILE_ROWS};

pub(in crate::backend::cpu) fn tile_band(layout: Layout, width: usize, band: &[u8], tiled: &mut [u8]) {
    let (block, row) = (layout.block_planes(), layout.row_planes(width));
    let word = if let Codes::Dense(float) = layout.codes { float.bytes() } else { 4 };
    let (mut plane_start, mut in_record) = (0, 0);
    for ((block_bytes, row_bytes), element) in block.to_array().into_iter().zip(row.to_array()).zip([word, 4, 1, 2]) {
        if block_bytes == 0 {
            continue;
        }
        let plane = band[plane_start..][..BAND * row_bytes].chunks_exact(TILE_ROWS * row_bytes);
        for (rows, tile) in plane.zip(tiled.chunks_exact_mut(TILE_ROWS * row.total())) {
            let records = tile.chunks_exact_mut(TILE_ROWS * block.total());
            let records = records.map(|record| &mut record[in_record..][..TILE_ROWS * block_bytes]);
            match element {
                1 => transpose::<1>(rows, records),
                2 => transpose::<2>(rows, records),
                _ => transpose::<4>(rows, records),
            }
        }
        plane_start += BAND * row_bytes;
        in_record += TILE_ROWS * block_bytes;
    }
}

/// Deals elements of `N` bytes from 16 rows into the lanes of consecutive vectors.
fn transpose<'a, const N: usize>(rows: &[u8], records: impl Iterator<Item = &'a mut [u8]>) {
    let elements = rows.as_chunks::<N>().0;
    let length = elements.len() / TILE_ROWS;
    let rows: [&[[u8; N]]; TILE_ROWS] = std::array::from_fn(|row| &elements[row * length..][..length]);
    let mut index = 0;
    for record in records {
        for vector in record.as_chunks_mut::<N>().0.as_chunks_mut::<TILE_ROWS>().0 {
            assert!(index < length);
            for lane in 0..TILE_ROWS {
                vector[lane] = rows[lane][index];
            }
            index += 1;
        }
    }
}
