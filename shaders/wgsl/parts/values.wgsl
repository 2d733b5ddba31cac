{# Activations of either float type, read and written as f32. That takes no `shader-f16`.
   Inputs are bound writable too, since they share one buffer with the outputs. #}

{# `name_at(index)` gives an element. #}
#macro scalars(name, type)
@bind var<storage, read_write> {{ name }}: array<u32>;
fn {{ name }}_at(index: u32) -> f32 {
#if type == "f16"
    return unpack2x16float({{ name }}[index / 2u] >> (index % 2u * 16u)).x;
#else
    return bitcast<f32>({{ name }}[index]);
#endif
}
#endmacro

{# `name_quad(index)` gives four elements. #}
#macro quads(name, type)
@bind var<storage, read_write> {{ name }}: array<vec{{ 2 if type == "f16" else 4 }}<u32>>;
fn {{ name }}_quad(index: u32) -> vec4<f32> {
    let words = {{ name }}[index];
#if type == "f16"
    return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
#else
    return bitcast<vec4<f32>>(words);
#endif
}
#endmacro

{# `name_octet(row, index)` gives eight elements of a row, with zeros for its padding. #}
#macro octets(name, value)
@bind var<storage, read_write> {{ name }}: array<vec4<u32>>;
fn {{ name }}_octet(row: u32, index: u32) -> mat2x4<f32> {
    let at = row * {{ value.stride // 8 }}u + index;
#if value.type == "f16"
    let words = {{ name }}[at];
    let low = vec4(unpack2x16float(words.x), unpack2x16float(words.y));
    let high = vec4(unpack2x16float(words.z), unpack2x16float(words.w));
#else
    let low = bitcast<vec4<f32>>({{ name }}[2u * at]);
    let high = bitcast<vec4<f32>>({{ name }}[2u * at + 1u]);
#endif
#if value.width == value.stride
    return mat2x4(low, high);
#else
    let indices = 8u * index + vec4(0u, 1u, 2u, 3u);
    let width = vec4({{ value.width }}u);
    return mat2x4(select(vec4(0.0), low, indices < width), select(vec4(0.0), high, indices + 4u < width));
#endif
}
#endmacro

{# A row of int8, in the planes of `Type::Q8`: `name_codes(row, piece)` gives 16 codes, and `name_scales` and
   `name_sums` give those of the four units of a block. #}
#macro int8(name, value)
#set blocks = (value.width + 127) // 128
@bind var<storage, read_write> {{ name }}: array<vec4<u32>>;
fn {{ name }}_codes(row: u32, piece: u32) -> vec4<u32> {
    return {{ name }}[(10u * row + piece % 8u) * {{ blocks }}u + piece / 8u];
}
fn {{ name }}_scales(row: u32, block: u32) -> vec4<f32> {
    return bitcast<vec4<f32>>({{ name }}[(10u * row + 8u) * {{ blocks }}u + block]);
}
fn {{ name }}_sums(row: u32, block: u32) -> vec4<i32> {
    return bitcast<vec4<i32>>({{ name }}[(10u * row + 9u) * {{ blocks }}u + block]);
}
#endmacro

{# A statement that stores `pair` at the even element `index` of a value that starts at word `offset` of `output`. #}
#macro put(type, index, pair, offset=0)
#if type == "f16"
    output[{{ offset }}u + ({{ index }}) / 2u] = to_halves({{ pair }});
#else
    {
        let words = bitcast<vec2<u32>>({{ pair }});
        output[{{ offset }}u + {{ index }}] = words.x;
        output[{{ offset + 1 }}u + {{ index }}] = words.y;
    }
#endif
#endmacro

#macro output()
@bind var<storage, read_write> output: array<u32>;

// Values out of range saturate, since one infinity would make NaN of everything after it.
// The rounding is ours, because `pack2x16float` may truncate, which would shrink every activation.
fn to_halves(pair: vec2<f32>) -> u32 {
    let bounded = select(pair, sign(pair) * 65504.0, abs(pair) > vec2(65504.0));
    let bits = bitcast<vec2<u32>>(bounded);
    let rounded = (bits + 0xfffu + ((bits >> vec2(13u)) & vec2(1u))) & vec2(0xffffe000u);
    return pack2x16float(select(bounded, bitcast<vec2<f32>>(rounded), abs(bounded) >= vec2(0x1p-14f)));
}
#endmacro
