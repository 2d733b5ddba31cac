// Quantised weights times the many int8 columns of a prompt, by packed dot products. `parts/tiles` has the plan of the
// work.
//
// A round takes a unit of each row through workgroup memory. The next round is fetched while this one is summed.

#include "parts/kernel"
#include "parts/quantized_weights"
#include "parts/int8_input"
#include "parts/tiles"
#include "parts/thread_tiles"

const GROUPS = 32u / GROUP;
const GROUP_QUADS = GROUP / 4u;

// Levels and codes by quad, four to a word.
var<workgroup> weight_tile: array<RowWords, 8>;
var<workgroup> input_tile: array<ColumnWords, 8>;
// For each group: a row's scale and offset, and a column's scale and the sum of its values.
var<workgroup> weight_scales: array<RowWords, GROUPS>;
var<workgroup> weight_offsets: array<RowWords, GROUPS>;
var<workgroup> input_scales: array<ColumnWords, GROUPS>;
var<workgroup> input_sums: array<ColumnWords, GROUPS>;

// Two threads move a column, a piece each.
struct Fetched { chunk: Chunk, codes: vec4<u32>, unit: Unit }

fn fetch(tile: Tile, source: u32, unit: u32, thread: u32) -> Fetched {
    let codes = input_codes(source, 2u * unit + thread / COLUMNS % 2u);
    return Fetched(fetch_weights(tile, thread, 2u * unit), codes, input_unit(source, unit));
}

// Takes `ZERO` off each byte. The top bits keep one byte from borrowing from the next.
fn levels_of(codes: vec4<u32>) -> vec4<u32> {
    const TOPS = vec4(0x80808080u);
    return select(((codes | TOPS) - u32(ZERO) * 0x01010101u) ^ TOPS, codes, ZERO == 0);
}

fn stage(fetched: Fetched, unit: u32, thread: u32) {
    // A loop whose start the compiler does not know stays rolled. Unrolled, a codebook's loads would spill registers.
    let first = {{ "2u * unit" if weights.coding else "0u" }};
    for (var index = first; index < first + 2u; index++) {
        let side = index % 2u;
        let piece = (2u * unit + side) % (CHUNK / 16u);
        let levels = levels_of(codes_of(fetched.chunk, piece));
        for (var quad = 0u; quad < 4u; quad++) {
            weight_tile[4u * side + quad][thread / 4u][thread % 4u] = levels[quad];
        }
        if side < GROUPS {
            weight_scales[side][thread / 4u][thread % 4u] = bitcast<u32>(scale_of(fetched.chunk, piece));
            weight_offsets[side][thread / 4u][thread % 4u] = bitcast<u32>(offset_of(fetched.chunk, piece));
        }
    }
    let side = thread / COLUMNS;
    let column = vec2(thread % COLUMNS / OWN_COLUMNS, thread % OWN_COLUMNS);
    if side < 2u {
        for (var quad = 0u; quad < 4u; quad++) {
            input_tile[4u * side + quad][column.x][column.y] = fetched.codes[quad];
        }
    }
    if side < GROUPS {
        let scale = scale_of_unit(fetched.unit);
        input_scales[side][column.x][column.y] = bitcast<u32>(scale);
        input_sums[side][column.x][column.y] = bitcast<u32>(scale * f32(sum_of(fetched.unit, side)));
    }
}

// Adds one group of one four. The other four has its own turn, which halves the registers for integer sums.
fn multiply(sums: ptr<function, array<Sums, 2>>, side: u32, unit: u32, group: u32, thread: u32) {
    let four = own_four(thread, side);
    var dots: array<vec4<i32>, OWN_COLUMNS>;
    // Counted from the row's start, so that the loop stays rolled. Unrolled, its loads would take every register.
    let first = 8u * unit + group * GROUP_QUADS;
    for (var index = first; index < first + GROUP_QUADS; index++) {
        let quad = index % 8u;
        let levels = vector_of(weight_tile[quad][four]);
        for (var column = 0u; column < OWN_COLUMNS; column++) {
            let x = input_tile[quad][thread / ROW_THREADS][column];
            dots[column] += vec4(
                dot4I8Packed(levels.x, x), dot4I8Packed(levels.y, x), dot4I8Packed(levels.z, x), dot4I8Packed(levels.w, x)
            );
        }
    }
    let scales = bitcast<vec4<f32>>(vector_of(weight_scales[group][four]));
    let offsets = bitcast<vec4<f32>>(vector_of(weight_offsets[group][four]));
    for (var column = 0u; column < OWN_COLUMNS; column++) {
        let scale = bitcast<f32>(input_scales[group][thread / ROW_THREADS][column]);
        (*sums)[side][column] = fma(vec4<f32>(dots[column]) * scales, vec4(scale), (*sums)[side][column]);
        if HAS_OFFSET {
            let input_sum = bitcast<f32>(input_sums[group][thread / ROW_THREADS][column]);
            (*sums)[side][column] = fma(offsets, vec4(-input_sum), (*sums)[side][column]);
        }
    }
}

fn run(group: u32, thread: u32) {
    let tile = tile_of(group);
    if !tile.exists {
        return;
    }
    let source = input_row(tile, thread % COLUMNS);
    let has_columns = output_row(tile, first_column(thread)) != NONE;
    var sums: array<Sums, 2>;
    var fetched = fetch(tile, source, 0u, thread);
    for (var unit = 0u; unit < UNITS; unit++) {
        stage(fetched, unit, thread);
        workgroupBarrier();
        fetched = fetch(tile, source, min(unit + 1u, UNITS - 1u), thread);
        if has_columns {
            // With two groups this loop stays rolled too.
            let first = select(0u, GROUPS * unit, GROUPS > 1u);
            for (var own = first; own < first + GROUPS; own++) {
                multiply(&sums, 0u, unit, own % GROUPS, thread);
                multiply(&sums, 1u, unit, own % GROUPS, thread);
            }
        }
        workgroupBarrier();
    }
    finish_thread(tile, thread, &sums);
}
