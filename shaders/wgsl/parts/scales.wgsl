// The scale and the offset of a piece: the block's f16, times the group's small integer if the type has those.
// The four-bit floats have only a scale for each group, which is a float of one byte.

const SCALE_SHIFT = {{ 16 if weights.codes == "Base3" else 0 }}u;

#include "parts/from_half"

// The group's factors of the scale and of the offset.
fn group_factors(chunk: Chunk, piece: u32) -> vec2<f32> {
    let own = bits_of(chunk.groups) >> select(0u, 8u * piece, GROUP == 16u);
#if weights.groups in ["Signed16", "Signed32"]
    return vec2(f32(signed_bytes(own).x), 0.0);
#elif weights.groups == "Nibbles16"
    return vec2<f32>(vec2(own, own >> 4u) & vec2(15u));
#elif weights.groups == "Pairs32"
    return vec2<f32>(unsigned_bytes(own).xy);
#elif weights.groups == "Odd"
    return vec2(odd_scale_of(chunk, piece), 0.0);
#elif weights.groups == "Power32"
    let exponent = signed_bytes(own).x;
    let subnormal = 0x200000u << (own & 1u);
    return vec2(bitcast<f32>(select(u32(exponent + 127) << 23u, subnormal, exponent < -126)), 0.0);
#elif weights.groups == "Minifloat16"
    return vec2(unpack2x16float((own & 255u) << 7u).x, 0.0);
#else
    return vec2(1.0);
#endif
}

fn scale_of(chunk: Chunk, piece: u32) -> f32 {
    let block_scale = select(1.0, from_half(bits_of(chunk.scales) >> SCALE_SHIFT), SCALE_BYTES > 0u);
    return block_scale * group_factors(chunk, piece).x;
}

fn offset_of(chunk: Chunk, piece: u32) -> f32 {
    return select(0.0, from_half(bits_of(chunk.scales) >> 16u) * group_factors(chunk, piece).y, HAS_OFFSET);
}
