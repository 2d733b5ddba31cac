{# Keys or values. An entry of a head is a list of cells: 16 bytes of f16 each, or, if it is quantised, words of
   codes and then words of two scales. In a page, an entry's cells lie together for values. For keys, the same cell of
   all entries does. Either way, neighbouring lanes of attention load neighbouring cells. #}

{# `name_entry(page, head, position)` says where the entry of a token starts, and `name_octet(start, index)` reads eight
   dimensions. An entry that serves a block goes by its last token. #}
#macro reader(name, cache, access="read")
@bind var<storage, {{ access }}> {{ name }}: array<{{ "vec4<u32>" if cache.bits == 16 else "u32" }}>;
const {{ name }}_cells = {{ cache.cells }}u;
const {{ name }}_pitch = {{ cache.entries if cache.is_keys else 1 }}u;

fn {{ name }}_entry(page: u32, head: u32, position: u32) -> u32 {
    let first = (page * {{ cache.heads }}u + head) * {{ cache.entries }}u * {{ name }}_cells;
    return first + position % PAGE / {{ cache.block }}u * {{ 1 if cache.is_keys else cache.cells }}u;
}

fn {{ name }}_octet(start: u32, index: u32) -> mat2x4<f32> {
#if cache.bits == 16
    let words = {{ name }}[start + index * {{ name }}_pitch];
    let low = vec4(unpack2x16float(words.x), unpack2x16float(words.y));
    return mat2x4(low, vec4(unpack2x16float(words.z), unpack2x16float(words.w)));
#else
    const BITS = {{ cache.bits }}u;
    const SHIFTS = BITS * vec4(0u, 1u, 2u, 3u);
    let scales = {{ name }}[start + ({{ cache.width }}u * BITS / 32u + index / 8u) * {{ name }}_pitch];
    let first = {{ name }}[start + index * (BITS / 4u) * {{ name }}_pitch];
    let second = {{ name }}[start + ((index + 1u) * (BITS / 4u) - 1u) * {{ name }}_pitch] >> (32u - 4u * BITS);
    let low = vec4<f32>((vec4(first) >> SHIFTS) & vec4((1u << BITS) - 1u)) - f32(1u << (BITS - 1u));
    let high = vec4<f32>((vec4(second) >> SHIFTS) & vec4((1u << BITS) - 1u)) - f32(1u << (BITS - 1u));
    return mat2x4(low, high) * from_half(scales >> (index / 4u % 2u * 16u));
#endif
}
#endmacro

{# As a reader, and `name_store(start, first, thread)` writes an entry from the workgroup's `heads`, from `first` on. #}
#macro writer(name, cache)
{{ reader(name, cache, "read_write") }}
#if cache.bits == 16
fn {{ name }}_cell(first: u32, cell: u32) -> vec4<u32> {
    let at = first + 8u * cell;
    return vec4(halves_at(at), halves_at(at + 2u), halves_at(at + 4u), halves_at(at + 6u));
}
#else
fn {{ name }}_cell(first: u32, cell: u32) -> u32 {
    return quantized_cell(first, cell, {{ cache.bits }}u);
}
#endif

fn {{ name }}_store(start: u32, first: u32, thread: u32) {
    for (var cell = thread; cell < {{ name }}_cells; cell += THREADS) {
        {{ name }}[start + cell * {{ name }}_pitch] = {{ name }}_cell(first, cell);
    }
}
#endmacro
