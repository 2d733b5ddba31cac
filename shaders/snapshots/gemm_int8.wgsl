// Quantised weights times the many int8 columns of a prompt, by packed dot products. `parts/tiles` has the plan of the
// work.
//
// A round takes a unit of each row through workgroup memory. The next round is fetched while this one is summed.

// What every kernel has: the current step, and an entry point. The kernel defines `THREADS` and `run`.

const NONE = 0xffffffffu;
// The lanes that every subgroup of this device has. A sum that shuffles no further has one order on any driver.
const SUBGROUP = 32u;

struct Column {
    token: u32,
    slot: u32,
    cache_index: u32,
    // The columns before this one in its run.
    earlier: u32,
    load: u32,
    save: u32,
    // The first cache index that it may attend to, and one past the last.
    visible: vec2<u32>,
    rope_position: u32,
    long_rope: u32,
    rope_row: u32,
    rope_column: u32,
}

struct Output {
    column: u32,
    temperature: f32,
    top_k: u32,
    top_p: f32,
    reach: f32,
    stream: u32,
    repetition_penalty: f32,
    presence_penalty: f32,
    frequency_penalty: f32,
    reply_start: u32,
    // How many its slot has.
    biases: u32,
    repetition_start: u32,
}

struct Item { column: Column, @align(16) output: Output }
struct Step { columns: u32, outputs: u32, serial: u32, @align(16) items: array<Item, 512> }

@group(0) @binding(0) var<uniform> current: Step;

// A grid that is too long for one dimension is folded into two, so `run` may get groups past its last.
@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    run(id.y * grid.x + id.x, thread);
}
// The decoder of quantised weights, for bands as `weights/layout.rs` describes them.
//
// A chunk is what one lane loads of one row: a unit, or a base-3 block. It stays as it was loaded until it is used, so
// that the loads of several are in flight together. A piece is 16 of its weights, each (code − ZERO) × scale − offset.

const CHUNK = 32u;
const CHUNKS = 2048u / CHUNK;
// The weights that share an f16 scale, and those that share every scale.
const BLOCK = 32u;
const GROUP = 32u;
const ZERO = 8;
const HAS_OFFSET = false;

// The bytes of a row in each plane, and where the planes start in a band.
const LOW_BYTES = 1024u;
const HIGH_BYTES = 0u;
const GROUP_BYTES = 0u;
const SCALE_BYTES = 128u;
const HIGH_START = 32u * LOW_BYTES;
const GROUP_START = HIGH_START + 32u * HIGH_BYTES;
const SCALE_START = GROUP_START + 32u * GROUP_BYTES;
const BAND_BYTES = SCALE_START + 32u * SCALE_BYTES;

// One buffer, bound twice.
@group(0) @binding(1) var<storage, read> weights: array<vec4<u32>>;
@group(0) @binding(2) var<storage, read> weight_words: array<u32>;

// The word that holds a few bytes, and the bit at which they start.
struct Bytes { word: u32, shift: u32 }
struct Chunk { codes: Codes, groups: Bytes, scales: Bytes }

// Codes of 1 to 6 bits, in a low plane and perhaps a high one.

const LOW_BITS = 4u;
const HIGH_BITS = 0u;
const EACH_BYTE = 0x01010101u;

// A unit has a word for each bit of a plane. They are repeated to make four.
struct Codes { low: vec4<u32>, high: vec4<u32> }

fn load_plane(row_start: u32, index: u32, bits: u32) -> vec4<u32> {
    if bits == 4u {
        return weights[row_start / 16u + index];
    }
    let first = row_start / 4u + index * bits;
    return vec2(weight_words[first], weight_words[first + bits - 1u]).xyxy;
}

fn load_codes(low_start: u32, high_start: u32, index: u32) -> Codes {
    var codes = Codes(load_plane(low_start, index, LOW_BITS), vec4(0u));
    if HIGH_BITS > 0u {
        codes.high = load_plane(high_start, index, HIGH_BITS);
    }
    return codes;
}

fn fields_of(words: vec4<u32>, bits: u32, piece: u32) -> vec4<u32> {
    let shifts = (vec4(0u, 1u, 2u, 3u) & vec4(0u - bits)) + 4u * piece;
    return (words >> shifts) & vec4(((1u << bits) - 1u) * EACH_BYTE);
}

// A piece's codes, a signed byte each.
fn codes_of(chunk: Chunk, piece: u32) -> vec4<u32> {
    let high = fields_of(chunk.codes.high, HIGH_BITS, piece);
    let codes = fields_of(chunk.codes.low, LOW_BITS, piece) | (high << vec4(LOW_BITS));
    return codes;
}

// The codes of one quad of a piece, as floats.
fn floats_of(chunk: Chunk, piece: u32, quad: u32) -> vec4<f32> {
    return vec4<f32>(unsigned_bytes(codes_of(chunk, piece)[quad]));
}
// The scale and the offset of a piece: the block's f16, times the group's small integer if the type has those.
// The four-bit floats have only a scale for each group, which is a float of one byte.

const SCALE_SHIFT = 0u;

// A scale from its low 16 bits. `unpack2x16float` may flush subnormals, and real scales can be that small.
fn from_half(bits: u32) -> f32 {
    let subnormal = bitcast<f32>(bitcast<u32>(f32(bits & 0x3ffu) * 0x1p-24f) | ((bits & 0x8000u) << 16u));
    return select(unpack2x16float(bits).x, subnormal, (bits & 0x7c00u) == 0u);
}

// The group's factors of the scale and of the offset.
fn group_factors(chunk: Chunk, piece: u32) -> vec2<f32> {
    let own = bits_of(chunk.groups) >> select(0u, 8u * piece, GROUP == 16u);
    return vec2(1.0);
}

fn scale_of(chunk: Chunk, piece: u32) -> f32 {
    let block_scale = select(1.0, from_half(bits_of(chunk.scales) >> SCALE_SHIFT), SCALE_BYTES > 0u);
    return block_scale * group_factors(chunk, piece).x;
}

fn offset_of(chunk: Chunk, piece: u32) -> f32 {
    return select(0.0, from_half(bits_of(chunk.scales) >> 16u) * group_factors(chunk, piece).y, HAS_OFFSET);
}

fn load_bytes(address: u32, count: u32) -> Bytes {
    return Bytes(weight_words[address / 4u], select(address % 4u * 8u, 0u, count == 4u));
}

fn bits_of(bytes: Bytes) -> u32 {
    return bytes.word >> bytes.shift;
}

fn load_chunk(band: u32, row: u32, index: u32) -> Chunk {
    const CHUNK_GROUP_BYTES = GROUP_BYTES / CHUNKS;
    const BLOCK_SCALE_BYTES = SCALE_BYTES / (CHUNKS * CHUNK / BLOCK);
    let start = band * BAND_BYTES;
    var chunk: Chunk;
    chunk.codes = load_codes(start + row * LOW_BYTES, start + HIGH_START + row * HIGH_BYTES, index);
    if GROUP_BYTES > 0u {
        chunk.groups = load_bytes(start + GROUP_START + row * GROUP_BYTES + index * CHUNK_GROUP_BYTES, CHUNK_GROUP_BYTES);
    }
    if SCALE_BYTES > 0u {
        let block = index / (BLOCK / CHUNK);
        chunk.scales = load_bytes(start + SCALE_START + row * SCALE_BYTES + block * BLOCK_SCALE_BYTES, BLOCK_SCALE_BYTES);
    }
    return chunk;
}

fn signed_bytes(word: u32) -> vec4<i32> {
    return bitcast<vec4<i32>>(vec4(word) << vec4(24u, 16u, 8u, 0u)) >> vec4(24u);
}

fn unsigned_bytes(word: u32) -> vec4<u32> {
    return (vec4(word) >> vec4(0u, 8u, 16u, 24u)) & vec4(255u);
}

// A piece's weights, as four quads.
fn weights_of(chunk: Chunk, piece: u32) -> mat4x4<f32> {
    let scale = vec4(scale_of(chunk, piece));
    let shift = vec4(-fma(scale.x, f32(ZERO), offset_of(chunk, piece)));
    return mat4x4(
        fma(floats_of(chunk, piece, 0u), scale, shift),
        fma(floats_of(chunk, piece, 1u), scale, shift),
        fma(floats_of(chunk, piece, 2u), scale, shift),
        fma(floats_of(chunk, piece, 3u), scale, shift),
    );
}
// Int8 activations as the input of quantised weights.

// Where a row of int8 activations keeps its parts. The kernel sets `int8` to the value.
//
// A lane of a mat-vec takes `LANE_UNITS` units at a time. The row has a plane for each 16 codes of these, and then
// one for each unit's scale and sums, so that neighbouring lanes load neighbouring bytes.

const LANE_UNITS = 1u;
const INT8_UNITS = 64u;
const PLANE_LENGTH = INT8_UNITS / LANE_UNITS;
const INT8_ROW_WORDS = 10u * INT8_UNITS;
// A unit's word of sums has that of all its codes in the high half. The low half has this plus that of the first 16.
const SUM_BIAS = 0x8000;

// Of 16 codes, in steps of 16 bytes.
fn piece_address(row: u32, piece: u32) -> u32 {
    return row * (INT8_ROW_WORDS / 4u) + piece % (2u * LANE_UNITS) * PLANE_LENGTH + piece / (2u * LANE_UNITS);
}

// Of a unit's scale and sums, in steps of 8 bytes.
fn unit_address(row: u32, unit: u32) -> u32 {
    return row * (INT8_ROW_WORDS / 2u) + 4u * INT8_UNITS + unit % LANE_UNITS * PLANE_LENGTH + unit / LANE_UNITS;
}
@group(0) @binding(3) var<storage, read_write> input: array<vec4<u32>>;

// WebGPU cannot bind one writable range under two types, so a unit's two words are loaded as half of four. They stay as
// they were loaded until they are used.
struct Unit { words: vec4<u32>, side: u32 }

fn input_codes(row: u32, piece: u32) -> vec4<u32> {
    return input[piece_address(row, piece)];
}

fn input_unit(row: u32, unit: u32) -> Unit {
    let at = unit_address(row, unit);
    return Unit(input[at / 2u], at % 2u);
}

fn scale_of_unit(unit: Unit) -> f32 {
    return bitcast<f32>(select(unit.words.x, unit.words.z, unit.side == 1u));
}

// The sum of the codes that meet one group of weights.
fn sum_of(unit: Unit, group: u32) -> i32 {
    let sums = bitcast<i32>(select(unit.words.y, unit.words.w, unit.side == 1u));
    let whole = sums >> 16u;
    let first = (sums & 0xffff) - SUM_BIAS;
    return select(select(first, whole - first, group == 1u), whole, GROUP == 32u);
}
// What the GEMM kernels share. A workgroup takes a tile of `THREADS` rows by `COLUMNS` columns. Each thread fetches and
// decodes one of the rows, once for all the columns.

// What mat-vec and GEMM do with their sums: scale, bias, SwiGLU, residual, and each part's own output.

// The activation functions. Arguments are bounded, since some drivers give NaN for large ones.

fn apply_sigmoid(x: f32) -> f32 {
    // Unlike `min`, this keeps a NaN.
    return 1.0 / (1.0 + exp(select(-x, 80.0, x < -80.0)));
}

fn apply_silu(x: f32) -> f32 {
    return x * apply_sigmoid(x);
}

// (1 + tanh y) / 2 is the sigmoid of 2y.
fn apply_gelu_tanh(x: f32) -> f32 {
    let bounded = clamp(x, -20.0, 20.0);
    return x * apply_sigmoid(1.5957692 * (bounded + 0.044715 * bounded * bounded * bounded));
}

// x Φ(x). The tail of Φ is formula 7.1.26 of Abramowitz and Stegun's handbook, which is good to 1e-7.
fn apply_gelu_erf(x: f32) -> f32 {
    let size = min(abs(x), 13.0);
    let t = 1.0 / (1.0 + 0.2316419 * size);
    let series = t * (0.2548296 + t * (-0.28449672 + t * (1.4214138 + t * (-1.4531521 + t * 1.0614054))));
    let tail = 0.5 * series * exp(-0.5 * size * size);
    return x * select(1.0 - tail, tail, x < 0.0);
}

fn apply_tanh(x: f32) -> f32 {
    return tanh(select(x, sign(x) * 15.0, abs(x) > 15.0));
}

fn apply_signed_root(x: f32) -> f32 {
    return sign(x) * sqrt(max(abs(x), 1e-6));
}

// Unlike `max` and `min`, these keep a NaN.
fn at_least(x: f32, low: f32) -> f32 {
    return select(x, low, x < low);
}

fn at_most(x: f32, high: f32) -> f32 {
    return select(x, high, x > high);
}

fn clamped_swiglu(gate: f32, up: f32, slope: f32, limit: f32) -> f32 {
    let bounded = at_most(gate, limit);
    return bounded * apply_sigmoid(slope * bounded) * (at_most(at_least(up, -limit), limit) + 1.0);
}
// Writes float activations. A kernel with one output sets `output` to it, and gets `OUTPUT`.

// Rounds to the nearest f16. `pack2x16float` alone may truncate, which would shrink every activation.

// The bits of 65520, the least f32 that rounds to no finite f16.
const TOO_LARGE = 0x477ff000u;

fn is_too_large(pair: vec2<f32>) -> vec2<bool> {
    return (bitcast<vec2<u32>>(pair) & vec2(0x7fffffffu)) >= vec2(TOO_LARGE);
}

// What is out of range becomes an infinity, and so ends as an error and never as a clipped value.
fn to_halves(pair: vec2<f32>) -> u32 {
    let bits = bitcast<vec2<u32>>(pair);
    let rounded = bitcast<vec2<f32>>((bits + 0xfffu + ((bits >> vec2(13u)) & vec2(1u))) & vec2(0xffffe000u));
    let finite = select(select(pair, rounded, abs(pair) >= vec2(0x1p-14f)), vec2(0.0), is_too_large(pair));
    let is_nan = (bits & vec2(0x7fffffffu)) > vec2(0x7f800000u);
    let special = select(vec2(0x7c00u), vec2(0x7e00u), is_nan) | ((bits >> vec2(16u)) & vec2(0x8000u));
    let others = select(vec2(0u), special, is_too_large(pair));
    return pack2x16float(finite) | others.x | (others.y << 16u);
}
@group(0) @binding(4) var<storage, read_write> output: array<u32>;

// The kinds of value, each of which is also the number of 16-bit words that a row has for an element.
const F16 = 1u;
const F32 = 2u;
// A row of f16 and then one of f32. The second is touched only where the first has an infinity or a NaN.
const ESCAPING_F16 = 3u;

// A value that starts at word `offset` of `output`.
struct Destination { kind: u32, offset: u32, stride: u32 }

fn row_start(into: Destination, row: u32) -> u32 {
    return into.offset + row * (into.kind * into.stride / 2u);
}

// `index` is even.
fn store_pair(into: Destination, row: u32, index: u32, pair: vec2<f32>) {
    var floats = row_start(into, row) + index;
    if into.kind != F32 {
        output[row_start(into, row) + index / 2u] = to_halves(pair);
        floats += into.stride / 2u;
    }
    if into.kind == F32 || (into.kind == ESCAPING_F16 && any(is_too_large(pair))) {
        output[floats] = bitcast<u32>(pair.x);
        output[floats + 1u] = bitcast<u32>(pair.y);
    }
}

// The bands of this shard, or of one expert.
const FIRST_BAND = 0u;
const BANDS = 384u;

// `gate` is 0, or counts from 1 among those of this kernel.
struct Part { first_band: u32, gate: u32, into: Destination }

fn part_of(band: u32) -> Part {
    var part: Part;
    if band >= 0u {
        part = Part(0u, 1u, Destination(3, 0u, 6144u));
    }
    return part;
}

fn gated(kind: u32, gate: vec2<f32>, up: vec2<f32>) -> vec2<f32> {
    if kind == 1u {
        return vec2(apply_silu(gate.x), apply_silu(gate.y)) * up;
    }
    return gate;
}

// A band's rows go in eight fours, each a pair from both of its tiles. In a paired part those are gate and up.
fn row_of(four: u32, index: u32) -> u32 {
    return 2u * four + index % 2u + index / 2u * 16u;
}

// Where a band's outputs start in their part.
fn first_output(part: Part, band: u32) -> u32 {
    return (band - part.first_band) * select(32u, 16u, part.gate != 0u);
}

fn store_result(into: Destination, row: u32, index: u32, pair: vec2<f32>) {
    store_pair(into, row, index, pair);
}

// `band` counts within the shard or the expert, and `stored_band` among all the bands of the shard.
fn finish(band: u32, stored_band: u32, four: u32, row: u32, sums: vec4<f32>) {
    let own = FIRST_BAND + band;
    var results = sums;
    let part = part_of(own);
    let index = first_output(part, own) + 2u * four;
    if part.gate != 0u {
        store_result(part.into, row, index, gated(part.gate, results.xy, results.zw));
    } else {
        store_result(part.into, row, index, results.xy);
        store_result(part.into, row, index + 16u, results.zw);
    }
}

const THREADS = 128u;
const COLUMNS = 64u;
const TILE_BANDS = THREADS / 32u;
const ROW_TILES = (BANDS + TILE_BANDS - 1u) / TILE_BANDS;
const UNITS = 64u;

// `stored_band` is where the bands of the tile's expert start, and `index` counts tiles along the columns.
struct Tile { first_band: u32, stored_band: u32, index: u32, exists: bool }

// Neighbouring workgroups share their weights.
fn tile_of(group: u32) -> Tile {
    let count = (current.columns + COLUMNS - 1u) / COLUMNS;
    return Tile(group / count * TILE_BANDS, 0u, group % count, group / count < ROW_TILES);
}

// NONE past the tile's last column.
fn output_row(tile: Tile, column: u32) -> u32 {
    let row = tile.index * COLUMNS + column;
    return select(NONE, row, row < current.columns);
}

// A column that the tile lacks repeats its first, so that no load needs a condition.
fn input_row(tile: Tile, column: u32) -> u32 {
    let row = output_row(tile, column);
    return select(row, output_row(tile, 0u), row == NONE) / 1u;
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
// A thread's share of a GEMM tile: two fours of rows, by `OWN_COLUMNS` neighbouring columns.

const OWN_COLUMNS = COLUMNS / 8u;
const ROW_THREADS = THREADS / 8u;

// For each column, the sums of one four.
alias Sums = array<vec4<f32>, OWN_COLUMNS>;

// A value for each row of a tile, and for each column. The last index is a constant where a thread reads them, so that
// a check of the bounds does not keep the compiler from reading several at once.
alias RowWords = array<array<u32, 4>, THREADS / 4u>;
alias ColumnWords = array<array<u32, OWN_COLUMNS>, 8>;

fn vector_of(four: array<u32, 4>) -> vec4<u32> {
    return vec4(four[0], four[1], four[2], four[3]);
}

// The fours lie half a tile apart, so that neighbouring threads read neighbouring workgroup memory.
fn own_four(thread: u32, side: u32) -> u32 {
    return side * ROW_THREADS + thread % ROW_THREADS;
}

fn first_column(thread: u32) -> u32 {
    return thread / ROW_THREADS * OWN_COLUMNS;
}

// Each column's sums move up to be the first, so that the code of the epilogue exists once.
fn finish_thread(tile: Tile, thread: u32, sums: ptr<function, array<Sums, 2>>) {
    let first = first_column(thread);
    for (var index = 0u; index < 2u * OWN_COLUMNS && output_row(tile, first + index / 2u) != NONE; index++) {
        finish_four(tile, own_four(thread, index % 2u), first + index / 2u, (*sums)[0][0]);
        for (var column = 0u; column < OWN_COLUMNS; column++) {
            (*sums)[0][column] = (*sums)[1][column];
            (*sums)[1][column] = (*sums)[0][min(column + 1u, OWN_COLUMNS - 1u)];
        }
    }
}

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
    let first = 0u;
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
