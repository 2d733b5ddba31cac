// Merges the splits of `attention`, in order. A workgroup takes one head of one column.

#import "parts/values" as values
#include "parts/kernel"
#include "parts/window"
{{ values.output() }}
@bind var<storage, read> partials: array<vec4<f32>>;

const THREADS = 64u;
const QUADS = {{ keys.width // 4 }}u;

fn run(group: u32, thread: u32, subgroup: u32) {
    let column = group / {{ heads }}u;
    if column >= current.columns || 4u * thread >= {{ width }}u {
        return;
    }
    let position = current.items[column].column.position;
    let count = min(position / {{ split }}u - window_start(position) / {{ split }}u + 1u, {{ splits }}u);
    var peak = -1e29;
    var total = 0.0;
    var sum = vec4(0.0);
    for (var split = 0u; split < count; split++) {
        let at = (group * {{ splits }}u + split) * (QUADS + 1u);
        let weights = partials[at + QUADS].xy;
        let highest = max(peak, weights.x);
        let shares = exp(vec2(peak, weights.x) - highest);
        sum = sum * shares.x + partials[at + thread] * shares.y;
        total = total * shares.x + weights.y * shares.y;
        peak = highest;
    }
    let at = column * {{ output.stride }}u + group % {{ heads }}u * {{ width }}u + 4u * thread;
{{ values.put(output.type, "at", "sum.xy / total") }}
    if 4u * thread + 2u < {{ width }}u {
{{ values.put(output.type, "at + 2u", "sum.zw / total") }}
    }
}
