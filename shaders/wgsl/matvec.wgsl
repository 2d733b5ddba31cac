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
#if norm
@bind var<storage, read> norm_weight: array<mat2x4<f32>>;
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

// For each sum, what each subgroup or thread found. The last holds the columns' sums of squares.
var<workgroup> partials: array<array<vec4<f32>, {{ 16 if features.subgroups else 64 }}>, {{ sums + 1 }}>;

fn share(slot: u32, term: vec4<f32>, thread: u32, span: u32) {
    var sum = term;
#if features.subgroups
    for (var mask = 1u; mask < span; mask *= 2u) {
        sum += subgroupShuffleXor(sum, mask);
    }
#endif
    if thread % span == 0u {
        partials[slot][thread / span] = sum;
    }
}

// Carries on the tree of pairs that `share` began. Drivers may give each variant another subgroup size, and
// this way the order of the sum is the same for all. A team's totals end in its first place.
fn gather(thread: u32, span: u32) {
    workgroupBarrier();
    for (var stride = span; stride < LANES; stride *= 2u) {
        if thread % (2u * stride) == 0u {
            for (var slot = 0u; slot < {{ sums + 1 if norm else sums }}u; slot++) {
                partials[slot][thread / span] += partials[slot][(thread + stride) / span];
            }
        }
        workgroupBarrier();
    }
}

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
#for octet in range(layout.chunk // 8)
        {
            let at = index * {{ layout.chunk // 8 }}u + {{ octet }}u;
#for c in range(columns)
            var x{{ c }} = input_octet(source + {{ c }}u, at);
#if norm
            // The norm's scale factors out of the sum, so its squares are gathered in the same pass.
            squares{{ c }} = fma(x{{ c }}[1], x{{ c }}[1], fma(x{{ c }}[0], x{{ c }}[0], squares{{ c }}));
            x{{ c }} = mat2x4(x{{ c }}[0] * norm_weight[at][0], x{{ c }}[1] * norm_weight[at][1]);
#endif
#endfor
#for half in range(2)
#for p in range(pairs)
            let weights{{ half }}_{{ p }} = transpose(mat4x4({{ rows(p, "weights_of(chunk%d_%d, " ~ (2 * octet + half) ~ "u)") }}));
#for c in range(columns)
            sum{{ p * columns + c }} = accumulate(sum{{ p * columns + c }}, weights{{ half }}_{{ p }}, x{{ c }}[{{ half }}]);
#endfor
#endfor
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
    gather(thread, span);

    if thread < TEAMS * PAIRS * COLUMNS && present {
        let place = thread / (PAIRS * COLUMNS) * LANES / span;
        let column = thread % COLUMNS;
        var sums = partials[thread % (PAIRS * COLUMNS)][place];
#if norm
        sums *= inverseSqrt(fma(partials[{{ sums }}][place][column], 1.0 / {{ input.width }}.0, {{ norm }}));
#endif
        finish({{ first_band }}u + band, first_pair + thread / COLUMNS, task + column, sums);
    }
}
