// A scale from its low 16 bits. `unpack2x16float` may flush subnormals, and real scales can be that small.
fn from_half(bits: u32) -> f32 {
    let subnormal = bitcast<f32>(bitcast<u32>(f32(bits & 0x3ffu) * 0x1p-24f) | ((bits & 0x8000u) << 16u));
    return select(unpack2x16float(bits).x, subnormal, (bits & 0x7c00u) == 0u);
}
