{# Readers of activations. WGSL has no generics, so each is a macro that declares a binding and its functions.
   Inputs are bound writable, since they share one buffer with the outputs. None of this needs `shader-f16`. #}

{# `name_at(index)` gives an element, counted from the start of the first row. #}
#macro scalars(name, value)
@bind var<storage, read_write> {{ name }}: array<u32>;

fn {{ name }}_at(index: u32) -> f32 {
#if value.escapes
    const STRIDE = {{ value.stride }}u;
    let start = index / STRIDE * (3u * STRIDE / 2u);
    let bits = {{ name }}[start + index % STRIDE / 2u] >> (index % 2u * 16u);
    if (bits & 0x7c00u) == 0x7c00u {
        return bitcast<f32>({{ name }}[start + STRIDE / 2u + index % STRIDE]);
    }
    return unpack2x16float(bits).x;
#elif value.type == "f16"
    return unpack2x16float({{ name }}[index / 2u] >> (index % 2u * 16u)).x;
#else
    return bitcast<f32>({{ name }}[index]);
#endif
}
#endmacro

{# `name_quad(row, index)` gives four elements, with zeros for the row's padding. It is `name_load` and then
   `name_decode`, which a kernel calls apart to have a load in flight while it does other work. #}
#macro quads(name, value)
alias {{ name }}_words = {{ "vec2" if value.type == "f16" else "vec4" }}<u32>;
@bind var<storage, read_write> {{ name }}: array<{{ name }}_words>;

fn {{ name }}_load(row: u32, index: u32) -> {{ name }}_words {
    return {{ name }}[row * {{ value.pitch // 4 }}u + index];
}

fn {{ name }}_decode(words: {{ name }}_words, row: u32, index: u32) -> vec4<f32> {
    const WIDTH = {{ value.width }}u;
    const STRIDE = {{ value.stride }}u;
#if value.type == "f16"
    var quad = vec4(unpack2x16float(words.x), unpack2x16float(words.y));
#else
    var quad = bitcast<vec4<f32>>(words);
#endif
#if value.escapes
    // Adding 1 to an exponent of all ones carries out of it.
    let carries = (words & vec2(0x7c007c00u)) + 0x04000400u;
    if ((carries.x | carries.y) & 0x80008000u) != 0u {
        let at = (3u * row + 1u) * (STRIDE / 4u) + 2u * index;
        let escaped = (carries.xxyy & vec4(0x8000u, 0x80000000u, 0x8000u, 0x80000000u)) != vec4(0u);
        quad = select(quad, bitcast<vec4<f32>>(vec4({{ name }}[at], {{ name }}[at + 1u])), escaped);
    }
#endif
    if WIDTH < STRIDE {
        quad = select(vec4(0.0), quad, 4u * index + vec4(0u, 1u, 2u, 3u) < vec4(WIDTH));
    }
    return quad;
}

fn {{ name }}_quad(row: u32, index: u32) -> vec4<f32> {
    return {{ name }}_decode({{ name }}_load(row, index), row, index);
}
#endmacro
