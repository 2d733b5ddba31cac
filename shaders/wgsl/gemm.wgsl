// Weights times the many columns of a prompt, in tiles of two bands by 64 columns, or by 16 of one expert's.
//
// Each step decodes one unit of the tile's rows into workgroup memory, once for all its columns. A thread then
// sums four rows for each of its columns: with int8 dot products if the input is int8, and otherwise in f32.

#import "parts/values" as values
#include "parts/kernel"
#include "parts/weights"
#include "parts/epilogue"
#set int8 = input.type == "q8"
{{ values.int8("input", input) if int8 else values.octets("input", input) }}
#if experts
// From `group_experts`: for each tile, its expert and then its 16 output rows.
@bind var<storage, read> tiles: array<array<u32, 17>>;
#endif

#set own = 1 if experts else 4
const THREADS = 256u;
const COLUMNS = {{ 16 * own }}u;
const BANDS = {{ bands }}u;
const BAND_PAIRS = (BANDS + 1u) / 2u;

#if int8
alias Quad = u32;
var<workgroup> weight_scales: array<f32, 64>;
var<workgroup> input_units: array<vec2<u32>, COLUMNS>;
#elif features.f16 and input.type == "f16" and layout.codes not in ["F32", "Bf16"]
// Half the traffic, where both sides have no more than f16's range.
alias Quad = vec4<f16>;
#else
alias Quad = vec4<f32>;
#endif
var<workgroup> weight_tile: array<array<Quad, 64>, 8>;
var<workgroup> input_tile: array<array<Quad, COLUMNS>, 8>;

// The output row of a column of a tile, or NONE.
fn output_row(tile: u32, column: u32) -> u32 {
#if experts
    return tiles[tile][1u + column];
#else
    let row = tile * COLUMNS + column;
    return select(NONE, row, row < current.{{ extent }});
#endif
}

fn run(group: u32, thread: u32, subgroup: u32) {
#if experts
    let tile = group / BAND_PAIRS;
    let first_band = group % BAND_PAIRS * 2u;
    if tile >= {{ experts.tiles }}u || tiles[tile][0] - {{ experts.first }}u >= {{ experts.count }}u {
        return;
    }
    let stored = (tiles[tile][0] - {{ experts.first }}u) * BANDS;
#else
    // Neighbouring groups share their weights.
    let count = (current.{{ extent }} + COLUMNS - 1u) / COLUMNS;
    let tile = group % count;
    let first_band = group / count * 2u;
    if first_band >= BANDS {
        return;
    }
    let stored = 0u;
#endif
    // Slot `16 i + t` of the weight tile is the `i`th row of the threads whose index is `t` modulo 16.
    let band = first_band + thread % 16u / 8u;
    let pair = thread % 8u;
    let slot = thread % 64u;
    let row = 2u * pair + slot / 16u % 2u + slot / 32u * 16u;
    let column = thread % COLUMNS;
    let source = output_row(tile, column);
    let first_column = thread / 16u * {{ own }}u;
    let is_needed = output_row(tile, first_column) != NONE && band < BANDS;

#for c in range(own)
    var sum{{ c }} = vec4(0.0);
#endfor
    for (var unit = 0u; unit < {{ input.stride // 32 }}u; unit++) {
        let octet = thread / 64u;
        let at = 32u * unit + 8u * octet;
        let chunk = load_chunk(stored + min(band, BANDS - 1u), row, at / CHUNK);
#for half in range(2)
        weight_tile[2u * octet + {{ half }}u][slot] = Quad({{ "codes_of" if int8 else "weights_of" }}(chunk, at % CHUNK / 4u + {{ half }}u));
#endfor
        let part = thread / COLUMNS;
        let input_row = source / {{ experts.used // input.repeat if experts else 1 }}u;
#if int8
        if octet == 0u {
            weight_scales[slot] = chunk.scale.x;
        }
        if part < 2u && source != NONE {
            let codes = input_codes(input_row, 2u * unit + part);
#for quad in range(4)
            input_tile[4u * part + {{ quad }}u][column] = codes[{{ quad }}];
#endfor
        } else if part == 2u && source != NONE {
            let scale = input_scales(input_row, unit / 4u)[unit % 4u];
            input_units[column] = vec2(bitcast<u32>(scale), bitcast<u32>(input_sums(input_row, unit / 4u)[unit % 4u]));
        }
#else
        if part < 4u && source != NONE {
            let x = input_octet(input_row, 4u * unit + part);
            input_tile[2u * part][column] = Quad(x[0]);
            input_tile[2u * part + 1u][column] = Quad(x[1]);
        }
#endif
        workgroupBarrier();

        if is_needed {
            let t = thread % 16u;
#for c in range(own if int8 else 0)
            var dot{{ c }} = vec4(-ZERO * bitcast<i32>(input_units[first_column + {{ c }}u].y));
#endfor
            // Counted from the row's start, which Mesa does not unroll: lavapipe then compiles five times as fast.
            for (var index = 8u * unit; index < 8u * unit + 8u; index++) {
                let quad = index % 8u;
                let tile = &weight_tile[quad];
#if int8
                let codes = vec4((*tile)[t], (*tile)[t + 16u], (*tile)[t + 32u], (*tile)[t + 48u]);
#for c in range(own)
                dot{{ c }} += dots(codes, input_tile[quad][first_column + {{ c }}u]);
#endfor
#else
                let weights = transpose(mat4x4(
                    vec4<f32>((*tile)[t]), vec4<f32>((*tile)[t + 16u]), vec4<f32>((*tile)[t + 32u]), vec4<f32>((*tile)[t + 48u])
                ));
#for c in range(own)
                sum{{ c }} = accumulate(sum{{ c }}, weights, vec4<f32>(input_tile[quad][first_column + {{ c }}u]));
#endfor
#endif
            }
#if int8
            let scales = vec4(weight_scales[t], weight_scales[t + 16u], weight_scales[t + 32u], weight_scales[t + 48u]);
#for c in range(own)
            sum{{ c }} += vec4<f32>(dot{{ c }}) * scales * bitcast<f32>(input_units[first_column + {{ c }}u].x);
#endfor
#endif
        }
        workgroupBarrier();
    }

    for (var at = first_column; at < first_column + {{ own }}u && is_needed && output_row(tile, at) != NONE; at++) {
        finish({{ first_band }}u + band, pair, output_row(tile, at), sum0);
#for c in range(1, own)
        sum{{ c - 1 }} = sum{{ c }};
#endfor
    }
}
