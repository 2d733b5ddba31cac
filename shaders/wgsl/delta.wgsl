// The GatedDeltaNet recurrence over a whole run, with the state in registers throughout.
//
// A workgroup has 32 rows of one head's state, and four lanes share a row. With δ = β (v − γ M k), the new state
// is γ M + δ kᵀ and the output is γ M q + δ (k · q). So one barrier a token gathers every sum, the norms' too.

#import "parts/values" as values
#include "parts/kernel"
#include "parts/functions"
{{ values.quads("input", input.type) }}
@bind var<storage, read_write> alpha: array<f32>;
@bind var<storage, read_write> beta: array<f32>;
@bind var<storage, read_write> output: array<f32>;
// For each head, its decay rate and the bias of its alpha.
@bind var<storage, read> constants: array<vec2<f32>>;
// By bank, head, unit of rows, quad of keys, and row.
@bind var<storage, read_write> state: array<vec4<f32>>;

const THREADS = 128u;
const HEADS = {{ value_heads }}u;
const KEY_HEADS = {{ key_heads }}u;
const QUADS = {{ key_width // 4 }}u;
const WIDTH = {{ value_width }}u;
const UNITS = (WIDTH + 31u) / 32u;
#set own = range((key_width + 15) // 16)

// Two of each, for even and odd tokens: (M k, M q) by thread, and (k · k, q · q, k · q) by lane.
var<workgroup> products: array<array<vec2<f32>, THREADS>, 2>;
var<workgroup> norms: array<array<vec3<f32>, 4>, 2>;

fn softplus(x: f32) -> f32 {
    let small = exp(-abs(x));
    return max(x, 0.0) + select(log(1.0 + small), small * (1.0 - small * (0.5 - small / 3.0)), small < 0.01);
}

fn run(group: u32, thread: u32, subgroup: u32) {
    let first = group / (HEADS * UNITS);
    if first >= current.columns || current.items[first].column.earlier > 0u {
        return;
    }
    let head = group / UNITS % HEADS;
    let key_head = {{ "head % KEY_HEADS" if tiled else "head / (HEADS / KEY_HEADS)" }};
    let lane = thread / 32u;
    let row = group % UNITS * 32u + thread % 32u;
    let place = group % (HEADS * UNITS) * QUADS * 32u + thread;
    let load = current.items[first].column.load;
#for j in own
    let has{{ j }} = lane + {{ 4 * j }}u < QUADS;
    var memory{{ j }} = vec4(0.0);
    if has{{ j }} && load != NONE {
        memory{{ j }} = state[load * {{ bank // 4 }}u + place + {{ 128 * j }}u];
    }
#endfor

    for (var column = first; column < current.columns && current.items[column].column.earlier == column - first; column++) {
        let start = column * {{ input.stride // 4 }}u;
        var product = vec2(0.0);
        var norm = vec3(0.0);
#for j in own
        var key{{ j }} = vec4(0.0);
        if has{{ j }} {
            let query = input_quad(start + key_head * QUADS + lane + {{ 4 * j }}u);
            key{{ j }} = input_quad(start + (KEY_HEADS + key_head) * QUADS + lane + {{ 4 * j }}u);
            product += vec2(dot(memory{{ j }}, key{{ j }}), dot(memory{{ j }}, query));
            norm += vec3(dot(key{{ j }}, key{{ j }}), dot(query, query), dot(key{{ j }}, query));
        }
#endfor
        let turn = column % 2u;
        products[turn][thread] = product;
        if thread % 32u == 0u {
            norms[turn][lane] = norm;
        }
        workgroupBarrier();

        let r = thread % 32u;
        norm = (norms[turn][0] + norms[turn][1]) + (norms[turn][2] + norms[turn][3]);
        let scales = inverseSqrt((norm.xy + 1e-6) * vec2(1.0, f32(4u * QUADS)));
        product = ((products[turn][r] + products[turn][r + 32u]) + (products[turn][r + 64u] + products[turn][r + 96u])) * scales;
        let scalar = column * {{ scalar_stride }}u + head;
        let decay = exp(constants[head].x * softplus(alpha[scalar] + constants[head].y));
        let at = 8u * KEY_HEADS * QUADS + head * WIDTH + min(row, WIDTH - 1u);
        let change = apply_sigmoid(beta[scalar]) * (input_quad(start + at / 4u)[at % 4u] - decay * product.x);
        if lane == 0u && row < WIDTH {
            output[column * {{ output.stride }}u + head * WIDTH + row] = decay * product.y + change * norm.z * scales.x * scales.y;
        }
        let save = current.items[column].column.save;
#for j in own
        memory{{ j }} = fma(key{{ j }}, vec4(change * scales.x), memory{{ j }} * decay);
        if has{{ j }} && save != NONE {
            state[save * {{ bank // 4 }}u + place + {{ 128 * j }}u] = memory{{ j }};
        }
#endfor
    }
}
