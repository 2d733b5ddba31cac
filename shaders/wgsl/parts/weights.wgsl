// The weight decoder, for bands as `weights/layout.rs` describes them.
// A chunk is what one lane loads of one row: 16 bytes of codes where a unit has that many, with their scales.

#set codes = layout.codes
#set low_bytes = layout.chunk * layout.low_bits // 8
#set load_words = 4 if low_bytes >= 16 else low_bytes // 4
const CHUNK = {{ layout.chunk }}u;
const CHUNKS = {{ layout.chunks }}u;
const ZERO = {{ layout.zero }};

// One buffer, bound twice.
@bind var<storage, read> low_plane: array<{{ "u32" if load_words == 1 else "vec%d<u32>" | format(load_words) }}>;
@bind var<storage, read> planes: array<u32>;

// `scale` and `offset` are for the chunk's first 16 weights and for the rest. A weight is code × scale − offset.
struct Chunk { low: vec4<u32>, high: vec4<u32>, scale: vec2<f32>, offset: vec2<f32> }

// `unpack2x16float` may flush subnormals, and real scales can be that small.
fn from_half(bits: u32) -> f32 {
    let subnormal = f32(bits & 0x3ffu) * select(0x1p-24f, -0x1p-24f, (bits & 0x8000u) != 0u);
    return select(unpack2x16float(bits).x, subnormal, (bits & 0x7c00u) == 0u);
}

fn bytes_at(address: u32) -> u32 {
    return planes[address / 4u] >> (address % 4u * 8u);
}

fn load_chunk(band: u32, row: u32, index: u32) -> Chunk {
#set row = layout.row
    let start = band * {{ 32 * (row.low + row.high + row.groups + row.scales) }}u;
    let low = (start + row * {{ row.low }}u) / {{ 4 * load_words }}u + index * {{ low_bytes // (4 * load_words) }}u;
    let high = (start + {{ 32 * row.low }}u + row * {{ row.high }}u) / 4u;
    let groups = start + {{ 32 * (row.low + row.high) }}u + row * {{ row.groups }}u;
    let scales = start + {{ 32 * (row.low + row.high + row.groups) }}u + row * {{ row.scales }}u;
    var chunk = Chunk();
    chunk.low = vec4(low_plane[low]{{ ", 0u, 0u" if load_words == 2 else "" }});
#if codes == "F32"
    chunk.high = low_plane[low + 1u];
#elif codes == "Base3"
    // The last two bytes hold eight weights. Beside their own triples they make a word, which gives two quads.
    let last = planes[scales / 4u + index];
    let tail = (last & 0xffffu) | (((last * 3u) & 0xffu) << 16u) | (((last & 0xff00u) * 3u) << 16u);
    chunk.high = vec4(planes[high + 2u * index], planes[high + 2u * index + 1u], tail, tail);
    chunk.scale = vec2(from_half(last >> 16u));
#elif codes not in ["F16", "Bf16"]
#for word in range(layout.high_bits)
    chunk.high[{{ word }}] = planes[high + index * {{ layout.high_bits }}u + {{ word }}u];
#endfor
    let halves = bytes_at(scales + index / {{ layout.block // layout.chunk }}u * {{ 4 if layout.offset else 2 }}u);
    chunk.scale = vec2(from_half(halves));
#if layout.offset
    chunk.offset = vec2(from_half(halves >> 16u));
#endif
#if layout.groups != "None"
    let both = vec2(bytes_at(groups + index * {{ 1 if layout.groups == "Signed32" else 2 }}u));
#endif
#if layout.groups == "Signed16"
    chunk.scale *= vec2<f32>(bitcast<vec2<i32>>(both << vec2(24u, 16u)) >> vec2(24u));
#elif layout.groups == "Signed32"
    chunk.scale *= vec2<f32>(bitcast<vec2<i32>>(both << vec2(24u)) >> vec2(24u));
#elif layout.groups == "Nibbles16"
    chunk.scale *= vec2<f32>((both >> vec2(0u, 8u)) & vec2(15u));
    chunk.offset *= vec2<f32>((both >> vec2(4u, 12u)) & vec2(15u));
#elif layout.groups == "Pairs32"
    chunk.scale *= vec2<f32>(both & vec2(255u));
    chunk.offset *= vec2<f32>((both >> vec2(8u)) & vec2(255u));
#endif
#endif
#if layout.zero
    chunk.offset = chunk.scale * f32(ZERO);
#endif
    return chunk;
}

#if codes in ["F32", "F16", "Bf16"]
fn weights_of(chunk: Chunk, quad: u32) -> vec4<f32> {
#if codes == "F32"
    return bitcast<vec4<f32>>(select(chunk.low, chunk.high, quad == 1u));
#else
    let words = select(chunk.low.xy, chunk.low.zw, quad == 1u);
#if codes == "F16"
    return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
#else
    return bitcast<vec4<f32>>((words.xxyy << vec4(16u, 0u, 16u, 0u)) & vec4(0xffff0000u));
#endif
#endif
}
#else

// Four codes, a byte each. Where `quad` is a constant, only the arithmetic on the word remains.
fn codes_of(chunk: Chunk, quad: u32) -> u32 {
#if codes == "Base3"
    let word = select(chunk.high[select(2u, quad % 2u, quad < 30u)], chunk.low[quad % 4u], quad < 20u);
    let place = select(select(2u * (quad % 2u), quad / 2u % 10u, quad < 30u), quad / 4u, quad < 20u);
    let power = select((0x1b090301u >> (place % 4u * 8u)) & 255u, 81u, place == 4u);
    // Two bytes at a time, in 16-bit lanes: bring the digit to the front of the fraction, then carry it out.
    let even = (((word & 0x00ff00ffu) * power) & 0x00ff00ffu) * 3u;
    let odd = ((((word >> 8u) & 0x00ff00ffu) * power) & 0x00ff00ffu) * 3u;
    return ((even >> 8u) & 0x00ff00ffu) | (odd & 0xff00ff00u);
#elif codes == "Byte"
    return chunk.low[quad];
#else
#set low, high = layout.low_bits, layout.high_bits
    var codes = (chunk.low[quad % {{ low }}u] >> (quad / {{ low }}u * {{ low }}u)) & {{ (2 ** low - 1) * 16843009 }}u;
#if high
    codes |= ((chunk.high[quad % {{ high }}u] >> (quad / {{ high }}u * {{ high }}u)) & {{ (2 ** high - 1) * 16843009 }}u) << {{ low }}u;
#endif
    return codes{{ " * 2u" if codes == "Sign" else "" }};
#endif
}

fn signed_bytes(word: u32) -> vec4<i32> {
    return bitcast<vec4<i32>>(vec4(word) << vec4(24u, 16u, 8u, 0u)) >> vec4(24u);
}

#if codes == "Integer" and not layout.high_bits
// A code is masked where it lies, with no shift. The power of two that this leaves is taken out of the other factor.
fn places_of(quad: u32) -> vec4<u32> {
    return vec4(0u, 8u, 16u, 24u) + quad / {{ layout.low_bits }}u * {{ layout.low_bits }}u;
}

fn raised_levels(chunk: Chunk, quad: u32) -> vec4<f32> {
    return vec4<f32>(vec4(chunk.low[quad % {{ layout.low_bits }}u]) & (vec4({{ 2 ** layout.low_bits - 1 }}u) << places_of(quad)));
}

fn lowered(x: vec4<f32>, quad: u32) -> vec4<f32> {
    return x * bitcast<vec4<f32>>((vec4(127u) - places_of(quad)) << vec4(23u));
}
#endif

fn levels_of(chunk: Chunk, quad: u32) -> vec4<f32> {
#if codes == "Byte"
    return vec4<f32>(signed_bytes(codes_of(chunk, quad)));
#else
    let codes = (vec4(codes_of(chunk, quad)) >> vec4(0u, 8u, 16u, 24u)) & vec4(255u);
#if codes == "Lookup"
    // The table stays in registers, four levels to a word.
    let odd = (codes & vec4(4u)) != vec4(0u);
    let first = select(vec4({{ layout.lookup[0] }}u), vec4({{ layout.lookup[1] }}u), odd);
    let second = select(vec4({{ layout.lookup[2] }}u), vec4({{ layout.lookup[3] }}u), odd);
    let words = select(first, second, codes >= vec4(8u));
    return vec4<f32>(bitcast<vec4<i32>>(words << (24u - codes % 4u * 8u)) >> vec4(24u));
#else
    return vec4<f32>(codes);
#endif
#endif
}

fn weights_of(chunk: Chunk, quad: u32) -> vec4<f32> {
    return fma(levels_of(chunk, quad), vec4(chunk.scale[quad / 4u % 2u]), vec4(-chunk.offset[quad / 4u % 2u]));
}

// The dot products of four quads of codes with one quad of int8 activations.
fn dots(codes: vec4<u32>, x: u32) -> vec4<i32> {
#if features.packed_dot
    return vec4(dot4I8Packed(codes.x, x), dot4I8Packed(codes.y, x), dot4I8Packed(codes.z, x), dot4I8Packed(codes.w, x));
#else
    let bytes = signed_bytes(x);
    let first = vec2(dot(signed_bytes(codes.x), bytes), dot(signed_bytes(codes.y), bytes));
    return vec4(first, dot(signed_bytes(codes.z), bytes), dot(signed_bytes(codes.w), bytes));
#endif
}
#endif

// `weights[k]` holds weight `k` of four rows.
fn accumulate(sums: vec4<f32>, weights: mat4x4<f32>, x: vec4<f32>) -> vec4<f32> {
    return fma(weights[3], x.wwww, fma(weights[2], x.zzzz, fma(weights[1], x.yyyy, fma(weights[0], x.xxxx, sums))));
}
