// Norms and rotates heads in workgroup memory, and rounds them for a cache.
//
// The kernel defines `heads`, with `HEAD_ROWS` rows of `PADDED` floats, and `head_in_row`, which says what each is for.

#import "parts/inputs" as inputs
#include "parts/sum"
#for value in rope.inputs
{{ inputs.scalars("input" ~ loop.index0, value) }}
#endfor
// Each pair's frequency, in 2⁻³² turns a position, then the weights of each set's norm, then any frequencies for long
// sequences, and then any axes of the pairs.
@bind var<storage, read> rope_constants: array<u32>;

const WIDTH = {{ rope.width }}u;
const PADDED = (WIDTH + 31u) / 32u * 32u;
const PAIRS = {{ rope.pairs }}u;
const PAIRS_ARE_ADJACENT = {{ rope.adjacent | lower }};
// A bit for each set.
const NORMED = {{ rope.normed }}u;
const ROTATED = {{ rope.rotated }}u;
// The threads that have one row.
const HEAD_TEAM = {{ rope.team }}u;

// `kind` says which set of the op it is of, such as the queries.
struct Head { kind: u32, index: u32 }

var<workgroup> scratch: array<vec4<f32>, THREADS>;

fn load_head(row: u32, head: Head, first: u32, lane: u32) {
#for element in rope.elements
    if head.kind == {{ loop.index0 }}u {
        for (var turn = 0u; turn < PADDED / HEAD_TEAM; turn++) {
            let index = turn * HEAD_TEAM + lane;
            let i = head.index * WIDTH + min(index, WIDTH - 1u);
            heads[first + index] = select(0.0, {{ element }}, index < WIDTH);
        }
    }
#endfor
}

fn normalize_head(head: Head, first: u32, is_normed: bool, thread: u32) {
    var squares = 0.0;
    for (var index = thread % HEAD_TEAM; index < WIDTH && is_normed; index += HEAD_TEAM) {
        squares = fma(heads[first + index], heads[first + index], squares);
    }
    let scale = inverseSqrt(team_sum(squares, thread, HEAD_TEAM) / f32(WIDTH) + {{ rope.epsilon }});
    for (var index = thread % HEAD_TEAM; index < WIDTH && is_normed; index += HEAD_TEAM) {
        heads[first + index] *= scale * bitcast<f32>(rope_constants[PAIRS + head.kind * WIDTH + index]);
    }
}

fn first_frequency(column: u32) -> u32 {
#if rope.first_long_frequency
    return current.items[column].column.long_rope * {{ rope.first_long_frequency }}u;
#else
    return 0u;
#endif
}

// `position` is on the axis of time, where it may lie some way before the column's own. So it then does on the others.
fn position_of_pair(column: u32, position: u32, pair: u32) -> u32 {
#if rope.first_axis
    let own = current.items[column].column;
    let axis = rope_constants[{{ rope.first_axis }}u + pair];
    let on_axis = select(select(own.rope_position, own.rope_row, axis == 1u), own.rope_column, axis == 2u);
    return on_axis - min(on_axis, own.rope_position - position);
#else
    return position;
#endif
}

fn rotate_heads(group: u32, column: u32, position: u32, first_row: u32, thread: u32) {
    for (var pair = thread; pair < PAIRS; pair += THREADS) {
        let frequency = rope_constants[first_frequency(column) + pair];
        // The product wraps into −π to π, where sin and cos are accurate.
        let angle = f32(bitcast<i32>(frequency * position_of_pair(column, position, pair))) * (6.283185307179586 / 4294967296.0);
        let turn = vec2(cos(angle), sin(angle)) * {{ rope.gain }};
        for (var row = first_row; row < HEAD_ROWS; row++) {
            if ((ROTATED >> head_in_row(group, row).kind) & 1u) == 1u {
                let at = row * PADDED + select(vec2(pair, pair + PAIRS), vec2(2u * pair, 2u * pair + 1u), PAIRS_ARE_ADJACENT);
                let x = vec2(heads[at.x], heads[at.y]);
                heads[at.x] = x.x * turn.x - x.y * turn.y;
                heads[at.y] = x.x * turn.y + x.y * turn.x;
            }
        }
    }
}

// Fills the rows from `first_row` on with heads of `column`.
fn prepare_heads(group: u32, column: u32, position: u32, first_row: u32, thread: u32) {
    let row = thread / HEAD_TEAM;
    let head = head_in_row(group, row);
    let is_wanted = row >= first_row && row < HEAD_ROWS;
    if is_wanted {
        load_head(column, head, row * PADDED, thread % HEAD_TEAM);
    }
    if NORMED != 0u {
        normalize_head(head, row * PADDED, is_wanted && ((NORMED >> head.kind) & 1u) == 1u, thread);
    }
#if rope.growth
    let growth = 1.0 + {{ rope.growth.strength }} * log(1.0 + f32(position / {{ rope.growth.period }}u));
    for (var index = thread % HEAD_TEAM; index < WIDTH && is_wanted && head.kind == 0u; index += HEAD_TEAM) {
        heads[row * PADDED + index] *= growth;
    }
#endif
    workgroupBarrier();
    rotate_heads(group, column, position, first_row, thread);
    workgroupBarrier();
}

fn halves_at(at: u32) -> u32 {
    return to_halves(vec2(heads[at], heads[at + 1u]));
}

// As Q8_0 and Q4_0 choose it. In Q4_0 the extreme takes level −8, which has no positive twin.
fn unit_scale(first: u32, unit: u32, bits: u32) -> f32 {
    var extreme = 0.0;
    for (var index = 32u * unit; index < min(32u * unit + 32u, PADDED); index++) {
        extreme = select(extreme, heads[first + index], abs(heads[first + index]) > abs(extreme));
    }
    return select(extreme / -8.0, abs(extreme) / 127.0, bits == 8u);
}

fn quantized_cell(first: u32, cell: u32, bits: u32) -> u32 {
    let code_cells = PADDED * bits / 32u;
    if cell >= code_cells {
        let unit = 2u * (cell - code_cells);
        return to_halves(vec2(unit_scale(first, unit, bits), unit_scale(first, unit + 1u, bits)));
    }
    let scale = unit_scale(first, cell / bits, bits);
    let inverse = select(1.0 / scale, 0.0, scale == 0.0);
    var word = 0u;
    for (var index = 0u; index < 32u / bits; index++) {
        let code = u32(heads[first + cell * (32u / bits) + index] * inverse + (f32(1u << (bits - 1u)) + 0.5));
        word |= min(code, (1u << bits) - 1u) << (index * bits);
    }
    return word;
}
