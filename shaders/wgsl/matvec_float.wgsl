// Quantised weights times float columns, for devices without a packed dot product. `parts/teams` has the plan of the
// work.
//
// A lane needs 32 consecutive inputs, which it would load at a stride. So the workgroup takes a whole band, and brings
// the input to all its teams through workgroup memory, a unit for each lane at a time.

#import "parts/inputs" as inputs
#include "parts/kernel"
#include "parts/quantized_weights"
{{ inputs.quads("input", input) }}
#include "parts/teams"
#include "parts/four_rows"

// By column, quad and lane. The spare lane spreads a unit's quads over the banks.
var<workgroup> staged: array<array<array<vec4<f32>, LANES + 1u>, 8>, COLUMNS>;

// Stages one unit of each chunk from `first_chunk` on. A thread takes a quad, and past the row's end that is zero.
fn stage(task: Task, first_chunk: u32, unit: u32, thread: u32, squares: ptr<function, array<f32, 4>>) {
    let chunk = first_chunk + thread / 8u;
    let index = min(chunk, CHUNKS - 1u) * (CHUNK / 4u) + 8u * unit + thread % 8u;
    workgroupBarrier();
    for (var column = 0u; column < COLUMNS; column++) {
        let x = select(vec4(0.0), input_quad(task.input_row + column, index), chunk < CHUNKS);
        (*squares)[column] = add_squares((*squares)[column], x);
        staged[column][thread % 8u][thread / 8u] = with_gains(x, index);
    }
    workgroupBarrier();
}

// Adds one piece of the chunks. Scale and offset factor out of it, which leaves one product a weight and column.
fn add_piece(sums: ptr<function, Sums>, chunks: ptr<function, Chunks>, piece: u32, lane: u32) {
    var dots: Sums;
    var input_sums: array<f32, COLUMNS>;
    for (var quad = 0u; quad < 4u; quad++) {
        let codes = array(
            floats_of((*chunks)[0], piece, quad),
            floats_of((*chunks)[1], piece, quad),
            floats_of((*chunks)[2], piece, quad),
            floats_of((*chunks)[3], piece, quad),
        );
        for (var column = 0u; column < COLUMNS; column++) {
            let x = staged[column][piece % 2u * 4u + quad][lane];
            input_sums[column] = add_products(input_sums[column], vec4(1.0), x);
            dots[column] = vec4(
                add_products(dots[column].x, codes[0], x),
                add_products(dots[column].y, codes[1], x),
                add_products(dots[column].z, codes[2], x),
                add_products(dots[column].w, codes[3], x),
            );
        }
    }
    let scales = scales_of(chunks, piece);
    let shifts = fma(scales, vec4(f32(ZERO)), offsets_of(chunks, piece));
    for (var column = 0u; column < COLUMNS; column++) {
        if ZERO != 0 || HAS_OFFSET {
            (*sums)[column] = fma(shifts, vec4(-input_sums[column]), (*sums)[column]);
        }
        (*sums)[column] = fma(scales, dots[column], (*sums)[column]);
    }
}

fn run(group: u32, thread: u32) {
    let task = task_of(group, thread);
    if task.columns == 0u {
        return;
    }
    let lane = thread % LANES;
    var sums: Sums;
    var squares: array<f32, 4>;
    for (var first = 0u; first < CHUNKS; first += LANES) {
        var chunks = load_chunks(task, thread, min(first + lane, CHUNKS - 1u));
        for (var piece = 0u; piece < CHUNK / 16u; piece++) {
            if piece % 2u == 0u {
                stage(task, first, piece / 2u, thread, &squares);
            }
            add_piece(&sums, &chunks, piece, lane);
        }
    }
    finish_teams(task, &sums, squares, THREADS, thread);
}
