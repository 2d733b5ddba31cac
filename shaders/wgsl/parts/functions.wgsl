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
