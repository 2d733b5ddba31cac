// Quantised weights times int8 columns, by packed dot products. `parts/teams` has the plan of the work.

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
// What the mat-vec kernels share. A team of lanes walks along four rows, neighbouring lanes taking neighbouring
// chunks, and each chunk is loaded and decoded once for up to four columns. A step with more has a workgroup for each
// four, and those are neighbours, so that the weights come from the cache.
//
// The order of a sum depends only on the weight type, the width and the size of a team. So a column's bits are the
// same at any number of columns, merged or not. Every product is an explicit `fma` to keep the compiler to that.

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
const LANES = 64u;
const TEAMS = THREADS / LANES;
const COLUMNS = 4u;
const GROUPS_PER_BAND = 8u / TEAMS;

// For each column, the sums of the team's four rows.
alias Sums = array<vec4<f32>, COLUMNS>;

struct Task {
    // Within the shard or the expert, and among the bands that are stored.
    band: u32,
    stored_band: u32,
    first_four: u32,
    // The first row of the output and of the input, and how many there are. With none the workgroup is idle.
    row: u32,
    input_row: u32,
    columns: u32,
}

fn task_of(group: u32, thread: u32) -> Task {
    let rows = current.columns;
    let batches = select(1u, (rows + 3u) / 4u, COLUMNS == 4u);
    let row = group % batches * COLUMNS;
    let band = group / batches / GROUPS_PER_BAND;
    let columns = select(0u, min(rows - row, COLUMNS), band < BANDS);
    return Task(band, band, group / batches % GROUPS_PER_BAND * TEAMS, row, row, columns);
}

// The lanes that add up by shuffles. The rest of a team meets in `partials`: a list for each column, and one for the
// columns' sums of squares.
const SPAN = min(SUBGROUP, LANES);
var<workgroup> partials: array<array<array<f32, 4>, THREADS / SPAN>, COLUMNS + 0u>;

fn share(list: u32, term: vec4<f32>, thread: u32) {
    // Each of the first two exchanges leaves a lane with half its components, which saves two shuffles in three.
    let odd = (thread & 1u) != 0u;
    let pair = select(term.xz, term.yw, odd) + subgroupShuffleXor(select(term.yw, term.xz, odd), 1u);
    let upper = (thread & 2u) != 0u;
    var sum = select(pair.x, pair.y, upper) + subgroupShuffleXor(select(pair.y, pair.x, upper), 2u);
    for (var level = 2u; level < 7u; level++) {
        if (1u << level) < SPAN {
            sum += subgroupShuffleXor(sum, 1u << level);
        }
    }
    if thread % SPAN < 4u {
        partials[list][thread / SPAN][thread % 4u] = sum;
    }
}

// Of what the `count` threads around `thread` have shared.
fn total(list: u32, thread: u32, count: u32) -> vec4<f32> {
    var sum = vec4(0.0);
    for (var index = 0u; index < count / SPAN; index++) {
        let terms = partials[list][thread / count * (count / SPAN) + index];
        sum += vec4(terms[0], terms[1], terms[2], terms[3]);
    }
    return sum;
}

// Quad `index` of a column's input, times the norm's weights. The norm's scale factors out of the sums.
fn with_gains(x: vec4<f32>, index: u32) -> vec4<f32> {
    return x;
}

fn add_squares(sum: f32, x: vec4<f32>) -> f32 {
    return fma(x.w, x.w, fma(x.z, x.z, fma(x.y, x.y, fma(x.x, x.x, sum))));
}

fn add_products(sum: f32, weights: vec4<f32>, x: vec4<f32>) -> f32 {
    return fma(weights.w, x.w, fma(weights.z, x.z, fma(weights.y, x.y, fma(weights.x, x.x, sum))));
}

// Adds up each team's sums, and stores them. Each `readers` threads have seen the whole input, and have its `squares`.
fn finish_teams(task: Task, sums: ptr<function, Sums>, squares: array<f32, 4>, readers: u32, thread: u32) {
    for (var column = 0u; column < COLUMNS; column++) {
        share(column, (*sums)[column], thread);
    }
    workgroupBarrier();

    let team = thread % TEAMS;
    let column = thread / TEAMS;
    if column < task.columns {
        var totals = total(column, team * LANES, LANES);
        finish(task.band, task.stored_band, task.first_four + team, task.row + column, totals);
    }
}
// The quantised chunks of a team's four rows.

alias Chunks = array<Chunk, 4>;

fn load_chunks(task: Task, thread: u32, index: u32) -> Chunks {
    let four = task.first_four + thread / LANES;
    return Chunks(
        load_chunk(task.stored_band, row_of(four, 0u), index),
        load_chunk(task.stored_band, row_of(four, 1u), index),
        load_chunk(task.stored_band, row_of(four, 2u), index),
        load_chunk(task.stored_band, row_of(four, 3u), index),
    );
}

fn scales_of(chunks: ptr<function, Chunks>, piece: u32) -> vec4<f32> {
    let first = vec2(scale_of((*chunks)[0], piece), scale_of((*chunks)[1], piece));
    return vec4(first, scale_of((*chunks)[2], piece), scale_of((*chunks)[3], piece));
}

fn offsets_of(chunks: ptr<function, Chunks>, piece: u32) -> vec4<f32> {
    let first = vec2(offset_of((*chunks)[0], piece), offset_of((*chunks)[1], piece));
    return vec4(first, offset_of((*chunks)[2], piece), offset_of((*chunks)[3], piece));
}

const GROUPS = CHUNK / GROUP;
// In an unrolled loop, compilers load all of a chunk's input first. That takes too many registers past this many bytes.
const IS_ROLLED = CHUNK * COLUMNS > 256u;

fn add_dots(sum: i32, codes: vec4<u32>, x: vec4<u32>) -> i32 {
    return sum + dot4I8Packed(codes.x, x.x) + dot4I8Packed(codes.y, x.y) + dot4I8Packed(codes.z, x.z) + dot4I8Packed(codes.w, x.w);
}

// Adds one group of the chunks, which are number `index` of their rows. Codes stay unsigned: their zero is taken off
// at once, through the sum of the activations.
fn add_group(sums: ptr<function, Sums>, chunks: ptr<function, Chunks>, task: Task, index: u32, group: u32) {
    let first = group * GROUP / 16u;
    for (var column = 0u; column < COLUMNS; column++) {
        let row = task.input_row + column;
        let unit = input_unit(row, index * (CHUNK / 32u) + first / 2u);
        let input_sum = sum_of(unit, first % 2u);
        var dots = vec4(-ZERO * input_sum);
        for (var piece = 0u; piece < GROUP / 16u; piece++) {
            let x = input_codes(row, index * (CHUNK / 16u) + first + piece);
            dots = vec4(
                add_dots(dots.x, codes_of((*chunks)[0], first + piece), x),
                add_dots(dots.y, codes_of((*chunks)[1], first + piece), x),
                add_dots(dots.z, codes_of((*chunks)[2], first + piece), x),
                add_dots(dots.w, codes_of((*chunks)[3], first + piece), x),
            );
        }
        var products = vec4<f32>(dots) * scales_of(chunks, first);
        if HAS_OFFSET {
            products = fma(offsets_of(chunks, first), vec4(-f32(input_sum)), products);
        }
        (*sums)[column] = fma(products, vec4(scale_of_unit(unit)), (*sums)[column]);
    }
}

fn run(group: u32, thread: u32) {
    let task = task_of(group, thread);
    if task.columns == 0u {
        return;
    }
    var sums: Sums;
    for (var index = thread % LANES; index < CHUNKS; index += LANES) {
        var chunks = load_chunks(task, thread, index);
        // A loop whose start the compiler does not know stays rolled. This start is the same in every lane.
        let first = select(0u, task.stored_band * GROUPS, IS_ROLLED);
        for (var own = first; own < first + GROUPS; own++) {
            add_group(&sums, &chunks, task, index, own % GROUPS);
        }
    }
    finish_teams(task, &sums, array<f32, 4>(), LANES, thread);
}
