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
