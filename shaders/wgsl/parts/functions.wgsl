// The activation functions. Arguments are bounded, since some drivers give NaN for large ones.

fn apply_sigmoid(x: f32) -> f32 {
    // Unlike `min`, this keeps a NaN.
    return 1.0 / (1.0 + exp(select(-x, 80.0, x < -80.0)));
}

fn apply_silu(x: f32) -> f32 {
    return x * apply_sigmoid(x);
}

// (1 + tanh y) / 2 is the sigmoid of 2y.
fn apply_gelu(x: f32) -> f32 {
    let bounded = clamp(x, -20.0, 20.0);
    return x * apply_sigmoid(1.5957692 * (bounded + 0.044715 * bounded * bounded * bounded));
}

fn apply_tanh(x: f32) -> f32 {
    return tanh(select(x, sign(x) * 15.0, abs(x) > 15.0));
}

fn apply_signed_root(x: f32) -> f32 {
    return sign(x) * sqrt(max(abs(x), 1e-6));
}
