// What mat-vec and GEMM do with their sums: bias, SwiGLU, residual, and each part's own output.

#import "parts/values" as values
#include "parts/functions"
{{ values.output() }}
#if bias
@bind var<storage, read> bias: array<vec2<f32>>;
#endif
#if residual
{{ values.scalars("residual", residual) }}
#endif

// `sums` are rows `2 pair` and `2 pair + 1` of each tile of a band. In a paired part those are gate and up.
fn finish(band: u32, pair: u32, row: u32, sums: vec4<f32>) {
    var results = sums;
#if bias
    results += vec4(bias[16u * band + pair], bias[16u * band + 8u + pair]);
#endif
#for part in parts
    if band - {{ part.first_band }}u < {{ part.bands }}u {
        let at = row * {{ part.stride }}u + (band - {{ part.first_band }}u) * {{ 16 if part.activation else 32 }}u + 2u * pair;
#if part.activation
        results = vec4(apply_{{ part.activation }}(results.x), apply_{{ part.activation }}(results.y), 0.0, 0.0) * results.zwzw;
#endif
#for tile in range(1 if part.activation else 2)
#set at, pair = "at + %du" | format(16 * tile), "results." ~ ("zw" if tile else "xy")
#if residual
#set pair = "vec2(residual_at(%s), residual_at(%s + 1u)) + %s" | format(at, at, pair)
#endif
{{ values.put(part.type, at, pair, part.offset) }}
#endfor
    }
#endfor
}
