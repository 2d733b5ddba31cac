// The activation functions, as in `parts/functions.wgsl`.

FUNCTION float apply_sigmoid(float x) {
    return 1.0f / (1.0f + exponential(x < -80.0f ? 80.0f : -x));
}

FUNCTION float apply_silu(float x) {
    return x * apply_sigmoid(x);
}

FUNCTION float apply_gelu_tanh(float x) {
    const float bounded = min(max(x, -20.0f), 20.0f);
    return x * apply_sigmoid(1.5957692f * (bounded + 0.044715f * bounded * bounded * bounded));
}
