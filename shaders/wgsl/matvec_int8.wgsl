// Quantised weights times int8 columns, by packed dot products. `parts/teams` has the plan of the work.

#include "parts/kernel"
#include "parts/quantized_weights"
#include "parts/int8_input"
#include "parts/teams"
#include "parts/four_rows"

const GROUPS = CHUNK / GROUP;
// In an unrolled loop, compilers load all of a chunk's input first. That takes too many registers past this many bytes.
const IS_ROLLED = CHUNK * COLUMNS > 256u;

fn add_dots(sum: i32, codes: vec4<u32>, x: vec4<u32>) -> i32 {
    return sum + dot4I8Packed(codes.x, x.x) + dot4I8Packed(codes.y, x.y) + dot4I8Packed(codes.z, x.z) + dot4I8Packed(codes.w, x.w);
}

// Adds one group of the chunks, which are number `index` of their rows. Codes stay unsigned: their zero is taken off
// at once, through the sum of the activations.
fn add_group(sums: ptr<function, Sums>, chunks: ptr<function, Chunks>, task: Task, index: u32, group: u32) {
    let first = group * GROUP / 16u;
    for (var column = 0u; column < COLUMNS; column++) {
        let row = task.input_row + column;
        let unit = input_unit(row, index * (CHUNK / 32u) + first / 2u);
        let input_sum = sum_of(unit, first % 2u);
        var dots = vec4(-ZERO * input_sum);
        for (var piece = 0u; piece < GROUP / 16u; piece++) {
            let x = input_codes(row, index * (CHUNK / 16u) + first + piece);
            dots = vec4(
                add_dots(dots.x, codes_of((*chunks)[0], first + piece), x),
                add_dots(dots.y, codes_of((*chunks)[1], first + piece), x),
                add_dots(dots.z, codes_of((*chunks)[2], first + piece), x),
                add_dots(dots.w, codes_of((*chunks)[3], first + piece), x),
            );
        }
        var products = vec4<f32>(dots) * scales_of(chunks, first);
        if HAS_OFFSET {
            products = fma(offsets_of(chunks, first), vec4(-f32(input_sum)), products);
        }
        (*sums)[column] = fma(products, vec4(scale_of_unit(unit)), (*sums)[column]);
    }
}

fn run(group: u32, thread: u32) {
    let task = task_of(group, thread);
    if task.columns == 0u {
        return;
    }
    var sums: Sums;
    for (var index = thread % LANES; index < CHUNKS; index += LANES) {
        var chunks = load_chunks(task, thread, index);
        // A loop whose start the compiler does not know stays rolled. This start is the same in every lane.
        let first = select(0u, task.stored_band * GROUPS, IS_ROLLED);
        for (var own = first; own < first + GROUPS; own++) {
            add_group(&sums, &chunks, task, index, own % GROUPS);
        }
    }
    finish_teams(task, &sums, array<f32, 4>(), LANES, thread);
}
