{# Keys or values. An entry of a head is a list of cells: 16 bytes of f16 each, or, if it is quantised, words of
   codes and then words of two scales. An entry's cells lie together for values. For keys, the same cell of 64
   entries does. Either way, neighbouring lanes of attention load neighbouring cells. #}

#macro declare(name, cache, access)
@bind var<storage, {{ access }}> {{ name }}: array<{{ "vec4<u32>" if cache.bits == 16 else "u32" }}>;

fn {{ name }}_cell(slot: u32, head: u32, entry: u32, cell: u32) -> u32 {
    let first = (slot * {{ cache.heads }}u + head) * {{ cache.entries * cache.cells }}u;
#if cache.is_keys
    return first + (entry / 64u * {{ cache.cells }}u + cell) * 64u + entry % 64u;
#else
    return first + entry * {{ cache.cells }}u + cell;
#endif
}
#endmacro

{# `name_octet(slot, head, entry, index)` gives eight dimensions. #}
#macro reader(name, cache)
{{ declare(name, cache, "read") }}
fn {{ name }}_octet(slot: u32, head: u32, entry: u32, index: u32) -> mat2x4<f32> {
#if cache.bits == 16
    let words = {{ name }}[{{ name }}_cell(slot, head, entry, index)];
    return mat2x4(
        vec4(unpack2x16float(words.x), unpack2x16float(words.y)), vec4(unpack2x16float(words.z), unpack2x16float(words.w))
    );
#else
    let scales = {{ name }}[{{ name }}_cell(slot, head, entry, {{ cache.width * cache.bits // 32 }}u + index / 8u)];
    let scale = unpack2x16float(scales >> (index / 4u % 2u * 16u)).x;
    let first = vec4({{ name }}[{{ name }}_cell(slot, head, entry, index * {{ cache.bits // 4 }}u)]);
#if cache.bits == 8
    let second = vec4({{ name }}[{{ name }}_cell(slot, head, entry, 2u * index + 1u)]);
    let low = vec4<f32>((first >> vec4(0u, 8u, 16u, 24u)) & vec4(255u)) - 128.0;
    let high = vec4<f32>((second >> vec4(0u, 8u, 16u, 24u)) & vec4(255u)) - 128.0;
#else
    let low = vec4<f32>((first >> vec4(0u, 4u, 8u, 12u)) & vec4(15u)) - 8.0;
    let high = vec4<f32>((first >> vec4(16u, 20u, 24u, 28u)) & vec4(15u)) - 8.0;
#endif
    return mat2x4(low, high) * scale;
#endif
}
#endmacro

{# `name_store(slot, head, entry, cell)` writes a cell from the workgroup array `finished`. #}
#macro writer(name, cache)
{{ declare(name, cache, "read_write") }}
#if cache.bits != 16
// As Q8_0 and Q4_0 choose it. In Q4_0 the extreme takes level −8, which has no positive twin.
fn {{ name }}_scale(unit: u32) -> f32 {
    var extreme = 0.0;
    for (var index = 32u * unit; index < min(32u * unit + 32u, {{ cache.width }}u); index++) {
        extreme = select(extreme, finished[index], abs(finished[index]) > abs(extreme));
    }
    return {{ "abs(extreme) / 127.0" if cache.bits == 8 else "extreme / -8.0" }};
}
#endif

fn {{ name }}_store(slot: u32, head: u32, entry: u32, cell: u32) {
#if cache.bits == 16
    var stored = vec4(0u);
#for word in range(4)
    stored[{{ word }}] = to_halves(vec2(finished[8u * cell + {{ 2 * word }}u], finished[8u * cell + {{ 2 * word + 1 }}u]));
#endfor
#else
#set per_word, code_cells = 32 // cache.bits, cache.width * cache.bits // 32
    var stored = 0u;
    if cell < {{ code_cells }}u {
        let scale = {{ name }}_scale(cell * {{ per_word }}u / 32u);
        let inverse = select(1.0 / scale, 0.0, scale == 0.0);
        for (var index = 0u; index < {{ per_word }}u; index++) {
            let code = u32(finished[cell * {{ per_word }}u + index] * inverse + {{ 2 ** (cache.bits - 1) }}.5);
            stored |= min(code, {{ 2 ** cache.bits - 1 }}u) << (index * {{ cache.bits }}u);
        }
    } else {
        let unit = 2u * (cell - {{ code_cells }}u);
        stored = to_halves(vec2({{ name }}_scale(unit), {{ name }}_scale(unit + 1u)));
    }
#endif
    {{ name }}[{{ name }}_cell(slot, head, entry, cell)] = stored;
}
#endmacro
