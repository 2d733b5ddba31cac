// What the GEMM kernels share. A workgroup takes a tile of `THREADS` rows by `COLUMNS` columns. Each thread fetches and
// decodes one of the rows, once for all the columns.

#include "parts/epilogue"

const THREADS = {{ threads }}u;
const COLUMNS = {{ columns }}u;
const TILE_BANDS = THREADS / 32u;
const ROW_TILES = (BANDS + TILE_BANDS - 1u) / TILE_BANDS;
const UNITS = {{ input.stride // 32 }}u;

// `stored_band` is where the bands of the tile's expert start, and `index` counts tiles along the columns.
struct Tile { first_band: u32, stored_band: u32, index: u32, exists: bool }

#if experts
// From `group_experts`: for each tile, its expert and then its output rows.
@bind var<storage, read> tiles: array<array<u32, 1u + COLUMNS>>;

fn tile_of(group: u32) -> Tile {
    const TILES = {{ experts.tiles }}u;
    let index = group / ROW_TILES;
    let expert = tiles[min(index, TILES - 1u)][0] - {{ experts.first }}u;
    return Tile(group % ROW_TILES * TILE_BANDS, expert * BANDS, index, index < TILES && expert < {{ experts.count }}u);
}

// NONE past the tile's last column.
fn output_row(tile: Tile, column: u32) -> u32 {
    return tiles[tile.index][1u + column];
}
#else
// Neighbouring workgroups share their weights.
fn tile_of(group: u32) -> Tile {
    let count = (current.{{ extent }} + COLUMNS - 1u) / COLUMNS;
    return Tile(group / count * TILE_BANDS, 0u, group % count, group / count < ROW_TILES);
}

// NONE past the tile's last column.
fn output_row(tile: Tile, column: u32) -> u32 {
    let row = tile.index * COLUMNS + column;
    return select(NONE, row, row < current.{{ extent }});
}
#endif

// A column that the tile lacks repeats its first, so that no load needs a condition.
fn input_row(tile: Tile, column: u32) -> u32 {
    let row = output_row(tile, column);
    return select(row, output_row(tile, 0u), row == NONE) / {{ experts.fan_out if experts else 1 }}u;
}

// The chunk with a piece of the thread's row. Threads take the rows four by four, as `finish` wants them.
fn fetch_weights(tile: Tile, thread: u32, piece: u32) -> Chunk {
    let band = min(tile.first_band + thread / 32u, BANDS - 1u);
    return load_chunk(tile.stored_band + band, row_of(thread % 32u / 4u, thread % 4u), piece / (CHUNK / 16u));
}

// Stores the sums of the tile's rows from `4 * four`, if they and the column exist.
fn finish_four(tile: Tile, four: u32, column: u32, sums: vec4<f32>) {
    let band = tile.first_band + four / 8u;
    let row = output_row(tile, column);
    if band < BANDS && row != NONE {
        finish(band, tile.stored_band + band, four % 8u, row, sums);
    }
}
