// The recurrence of GatedDeltaNet or Mamba-2 over a whole run, with the state in registers throughout.
//
// A workgroup has 32 rows of one head's state, and four lanes share a row. With δ = β (v − γ M k), the new state
// is γ M + δ kᵀ and the output is γ M q + δ (k · q). So one barrier a token gathers every sum, the norms' too.
// Mamba-2 has no norms, and its δ is the value times the time step.

#import "parts/inputs" as inputs
#include "parts/kernel"
#include "parts/functions"
{{ inputs.quads("input", input) }}
@bind var<storage, read_write> alpha: array<f32>;
#if is_corrective
@bind var<storage, read_write> beta: array<f32>;
#endif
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
// The quads of a row that one lane has.
const OWN = (QUADS + 3u) / 4u;
const HEADS_ARE_TILED = {{ tiled | lower }};
const BANK_QUADS = {{ bank // 4 }}u;
const SCALAR_STRIDE = {{ scalar_stride }}u;
const OUTPUT_STRIDE = {{ output.stride }}u;

// Two of each, for even and odd tokens: (M k, M q) by thread, and (k · k, q · q, k · q) by lane.
var<workgroup> products: array<array<vec2<f32>, THREADS>, 2>;
var<workgroup> norms: array<array<vec3<f32>, 4>, 2>;

fn softplus(x: f32) -> f32 {
    let small = exp(-abs(x));
    return max(x, 0.0) + select(log(1.0 + small), small * (1.0 - small * (0.5 - small / 3.0)), small < 0.01);
}

fn run(group: u32, thread: u32) {
    let first = group / (HEADS * UNITS);
    if first >= current.columns || current.items[first].column.earlier > 0u {
        return;
    }
    let head = group / UNITS % HEADS;
    let key_head = select(head / (HEADS / KEY_HEADS), head % KEY_HEADS, HEADS_ARE_TILED);
    let lane = thread / 32u;
    let row = group % UNITS * 32u + thread % 32u;
    let place = group % (HEADS * UNITS) * QUADS * 32u + thread;
    let load = current.items[first].column.load;
    var memory: array<vec4<f32>, OWN>;
    for (var own = 0u; own < OWN; own++) {
        if lane + 4u * own < QUADS && load != NONE {
            memory[own] = state[load * BANK_QUADS + place + own * THREADS];
        }
    }

    for (var column = first; column < current.columns && current.items[column].column.earlier == column - first; column++) {
        var product = vec2(0.0);
        var norm = vec3(0.0);
        var keys: array<vec4<f32>, OWN>;
        for (var own = 0u; own < OWN; own++) {
            let quad = lane + 4u * own;
            if quad < QUADS {
                let query = input_quad(column, {{ offsets.queries // 4 }}u + key_head * QUADS + quad);
                let key = input_quad(column, {{ offsets.keys // 4 }}u + key_head * QUADS + quad);
                product += vec2(dot(memory[own], key), dot(memory[own], query));
                norm += vec3(dot(key, key), dot(query, query), dot(key, query));
                keys[own] = key;
            }
        }
        let turn = column % 2u;
        products[turn][thread] = product;
        if thread % 32u == 0u {
            norms[turn][lane] = norm;
        }
        workgroupBarrier();

        let r = thread % 32u;
        norm = (norms[turn][0] + norms[turn][1]) + (norms[turn][2] + norms[turn][3]);
#if is_corrective
        let scales = inverseSqrt((norm.xy + 1e-6) * vec2(1.0, f32(4u * QUADS)));
#else
        let scales = vec2(1.0);
#endif
        product = ((products[turn][r] + products[turn][r + 32u]) + (products[turn][r + 64u] + products[turn][r + 96u])) * scales;
        let scalar = column * SCALAR_STRIDE + head;
        let time = softplus(alpha[scalar] + constants[head].y);
        let decay = exp(constants[head].x * time);
        let at = {{ offsets["values"] }}u + head * WIDTH + min(row, WIDTH - 1u);
        let value = input_quad(column, at / 4u)[at % 4u];
#if is_corrective
        let change = apply_sigmoid(beta[scalar]) * (value - decay * product.x);
#else
        let change = time * value;
#endif
        if lane == 0u && row < WIDTH {
            output[column * OUTPUT_STRIDE + head * WIDTH + row] = decay * product.y + change * norm.z * scales.x * scales.y;
        }
        let save = current.items[column].column.save;
        for (var own = 0u; own < OWN; own++) {
            memory[own] = fma(keys[own], vec4(change * scales.x), memory[own] * decay);
            if lane + 4u * own < QUADS && save != NONE {
                state[save * BANK_QUADS + place + own * THREADS] = memory[own];
            }
        }
    }
}
