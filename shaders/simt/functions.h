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

// Unlike `min` and `max`, these comparisons keep a NaN.
FUNCTION float clamped_swiglu(float gate, float up, float slope, float limit) {
    const float bounded = gate > limit ? limit : gate;
    return bounded * apply_sigmoid(slope * bounded) * ((up > limit ? limit : up < -limit ? -limit : up) + 1.0f);
}
