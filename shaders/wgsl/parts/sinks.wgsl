// The score of a head's sink: a position with no value, which only takes its share of the softmax.
#if has_sinks
@bind var<storage, read> sinks: array<f32>;
#endif

fn sink_of(head: u32) -> f32 {
    return {{ "sinks[head]" if has_sinks else "MASKED" }};
}
