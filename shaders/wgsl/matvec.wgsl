// Weights times 1 to 4 columns. Each chunk of weights is loaded and decoded once for all of them.
//
// A team of lanes walks along a few rows, neighbouring lanes taking neighbouring chunks, and the rows share each
// load of the input. The order of a sum depends only on the format and the width, so a column's bits are the same
// at any number of columns, merged or not. Every product is an explicit `fma` to keep the compiler to that.

#import "parts/values" as values
#include "parts/kernel"
#include "parts/weights"
#include "parts/epilogue"
#set int8 = input.type == "q8"
{{ values.int8("input", input) if int8 else values.octets("input", input) }}
#if norm and short_norm
// Two to a word: one of an octet's first four in the low half, and one of its last four in the high half.
@bind var<storage, read> short_norm_weight: array<vec4<u32>>;
fn norm_octet(index: u32) -> mat2x4<f32> {
    let words = short_norm_weight[index];
    return mat2x4(bitcast<vec4<f32>>(words << vec4(16u)), bitcast<vec4<f32>>(words & vec4(0xffff0000u)));
}
#elif norm
@bind var<storage, read> norm_weight: array<mat2x4<f32>>;
fn norm_octet(index: u32) -> mat2x4<f32> {
    return norm_weight[index];
}
#endif
#if experts
@bind var<storage, read_write> experts: array<u32>;
#endif

const THREADS = 64u;
const LANES = {{ lanes }}u;
const TEAMS = THREADS / LANES;
// A team has this many pairs of rows in each tile of its band.
const PAIRS = {{ pairs }}u;
const COLUMNS = {{ columns }}u;
const GROUPS_PER_BAND = 8u / PAIRS / TEAMS;
const BANDS = {{ bands }}u;
#set sums = pairs * columns
// The last holds the columns' sums of squares.
#set slots = sums + 1 if norm else sums
#include "parts/totals"

fn run(group: u32, thread: u32, subgroup: u32) {
    let band = group / GROUPS_PER_BAND % BANDS;
    // With experts, each choice of each column is a task of one column.
    let task = group / GROUPS_PER_BAND / BANDS;
    if task >= {{ tasks }}u {
        return;
    }
#if experts
    let expert = experts[task / {{ experts.used }}u * 32u + task % {{ experts.used }}u] - {{ experts.first }}u;
    let present = expert < {{ experts.count }}u;
    let stored = expert * BANDS + band;
    let source = task / {{ experts.used // input.repeat }}u;
#else
    let present = true;
    let stored = band;
    let source = 0u;
#endif
    let first_pair = group % GROUPS_PER_BAND * TEAMS * PAIRS;
    let row = 2u * (first_pair + thread / LANES * PAIRS);

#for sum in range(sums)
    var sum{{ sum }} = vec4(0.0);
#endfor
#for c in range(columns if norm else 0)
    var squares{{ c }} = vec4(0.0);
#endfor
    for (var index = thread % LANES; index < CHUNKS && present; index += LANES) {
#for p in range(pairs)
#for offset in [0, 1, 16, 17]
        let chunk{{ p }}_{{ loop.index0 }} = load_chunk(stored, row + {{ 2 * p + offset }}u, index);
#endfor
#endfor
#macro rows(p, pattern)
{{ pattern | format(p, 0) }}, {{ pattern | format(p, 1) }}, {{ pattern | format(p, 2) }}, {{ pattern | format(p, 3) }}
#endmacro

#if int8
#set pieces = layout.chunk // 16
#for c in range(columns)
        let scales{{ c }} = input_scales(source + {{ c }}u, index * CHUNK / 128u);
        let totals{{ c }} = input_sums(source + {{ c }}u, index * CHUNK / 128u);
#endfor
#for first in range(0, pieces, 2)
        {
            let unit = (index * {{ pieces }}u + {{ first }}u) / 2u % 4u;
#for sum in range(sums)
            var dot{{ sum }} = vec4(-ZERO * totals{{ sum % columns }}[unit]);
#endfor
#for piece in range(first, [first + 2, pieces] | min)
#for c in range(columns)
            let x{{ piece }}_{{ c }} = input_codes(source + {{ c }}u, index * {{ pieces }}u + {{ piece }}u);
#endfor
#for quad in range(4 * piece, 4 * piece + 4)
#for p in range(pairs)
            let codes{{ quad }}_{{ p }} = vec4({{ rows(p, "codes_of(chunk%d_%d, " ~ quad ~ "u)") }});
#for c in range(columns)
            dot{{ p * columns + c }} += dots(codes{{ quad }}_{{ p }}, x{{ piece }}_{{ c }}[{{ quad % 4 }}]);
#endfor
#endfor
#endfor
#endfor
#for sum in range(sums)
            let scale{{ sum }} = vec4({{ rows(sum // columns, "chunk%d_%d.scale.x") }}) * scales{{ sum % columns }}[unit];
            sum{{ sum }} = fma(vec4<f32>(dot{{ sum }}), scale{{ sum }}, sum{{ sum }});
#endfor
        }
#endfor
#else
#set dense = layout.codes in ["F32", "F16", "Bf16"]
#set raised = layout.codes == "Integer" and not layout.high_bits
#set offset = layout.offset or layout.zero
#set octets = 2 if layout.groups in ["Signed16", "Nibbles16"] else layout.chunk // 8
#set into = "sum" if dense else "part"
        // A scale and an offset factor out of the weights that share them.
#for sum in range(0 if dense else sums)
        var part{{ sum }}: vec4<f32>;
#endfor
#for c in range(columns if offset else 0)
        var inputs{{ c }}: vec4<f32>;
#endfor
#for octet in range(layout.chunk // 8)
        {
#if octet % octets == 0
#for sum in range(0 if dense else sums)
            part{{ sum }} = vec4(0.0);
#endfor
#for c in range(columns if offset else 0)
            inputs{{ c }} = vec4(0.0);
#endfor
#endif
            let at = index * {{ layout.chunk // 8 }}u + {{ octet }}u;
            let gains = {{ "norm_octet(at)" if norm else "mat2x4<f32>(vec4(1.0), vec4(1.0))" }};
#for c in range(columns)
            var x{{ c }} = input_octet(source + {{ c }}u, at);
#if norm
            // The norm's scale factors out of the sum, so its squares are gathered in the same pass.
            squares{{ c }} = fma(x{{ c }}[1], x{{ c }}[1], fma(x{{ c }}[0], x{{ c }}[0], squares{{ c }}));
#endif
#if offset
            inputs{{ c }} = fma(x{{ c }}[1], gains[1], fma(x{{ c }}[0], gains[0], inputs{{ c }}));
#endif
            x{{ c }} = mat2x4(x{{ c }}[0] * gains[0], x{{ c }}[1] * gains[1]);
#if raised
            x{{ c }} = mat2x4(lowered(x{{ c }}[0], {{ 2 * octet }}u), lowered(x{{ c }}[1], {{ 2 * octet + 1 }}u));
#endif
#endfor
#for half in range(2)
#for p in range(pairs)
            let weights{{ half }}_{{ p }} = transpose(mat4x4({{ rows(p, ("weights_of" if dense else "raised_levels" if raised else "levels_of") ~ "(chunk%d_%d, " ~ (2 * octet + half) ~ "u)") }}));
#for c in range(columns)
            {{ into }}{{ p * columns + c }} = accumulate({{ into }}{{ p * columns + c }}, weights{{ half }}_{{ p }}, x{{ c }}[{{ half }}]);
#endfor
#endfor
#endfor
#for sum in range(sums if not dense and (octet + 1) % octets == 0 else 0)
#set p, c, group = sum // columns, sum % columns, "xy"[octet // octets]
#if offset
            let total{{ sum }} = (inputs{{ c }}.x + inputs{{ c }}.y) + (inputs{{ c }}.z + inputs{{ c }}.w);
            sum{{ sum }} = fma(vec4({{ rows(p, "chunk%d_%d.offset." ~ group) }}), vec4(-total{{ sum }}), sum{{ sum }});
#endif
            sum{{ sum }} = fma(vec4({{ rows(p, "chunk%d_%d.scale." ~ group) }}), part{{ sum }}, sum{{ sum }});
#endfor
        }
#endfor
#endif
    }

    let span = min(subgroup, LANES);
#for sum in range(sums)
    share({{ sum }}u, sum{{ sum }}, thread, span);
#endfor
#if norm
    var squares = vec4(0.0);
#for c in range(columns)
    squares[{{ c }}] = (squares{{ c }}.x + squares{{ c }}.y) + (squares{{ c }}.z + squares{{ c }}.w);
#endfor
    share({{ sums }}u, squares, thread, span);
#endif
    gather(thread);

    if thread < TEAMS * PAIRS * COLUMNS && present {
        let team = thread / (PAIRS * COLUMNS);
        let column = thread % COLUMNS;
        let slot = thread % (PAIRS * COLUMNS);
        var sums = vec4(total(slot, team, 0u, span), total(slot, team, 1u, span), total(slot, team, 2u, span), total(slot, team, 3u, span));
#if norm
        sums *= inverseSqrt(fma(total({{ sums }}u, team, column, span), 1.0 / {{ input.width }}.0, {{ norm }}));
#endif
        finish({{ first_band }}u + band, first_pair + thread / COLUMNS, task + column, sums);
    }
}
