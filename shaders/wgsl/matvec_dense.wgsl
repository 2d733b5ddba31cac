// Float weights times float columns. `parts/teams` has the plan of the work.
// A lane takes eight weights of each row, so neighbouring lanes load neighbouring inputs too.

#import "parts/inputs" as inputs
#include "parts/kernel"
#include "parts/dense_weights"
{{ inputs.quads("input", input) }}
#include "parts/teams"

fn add_octet(sum: f32, weights: mat2x4<f32>, x: mat2x4<f32>) -> f32 {
    return add_products(add_products(sum, weights[0], x[0]), weights[1], x[1]);
}

fn run(group: u32, thread: u32) {
    let task = task_of(group, thread);
    if task.columns == 0u {
        return;
    }
    let four = task.first_four + thread / LANES;
    var sums: Sums;
    var squares: array<f32, 4>;
    for (var index = thread % LANES; index < ROW_OCTETS; index += LANES) {
        var rows: array<mat2x4<f32>, 4>;
        for (var row = 0u; row < 4u; row++) {
            rows[row] = floats_of(load_octet(task.stored_band, row_of(four, row), index));
        }
        for (var column = 0u; column < COLUMNS; column++) {
            let low = input_quad(task.input_row + column, 2u * index);
            let high = input_quad(task.input_row + column, 2u * index + 1u);
            squares[column] = add_squares(add_squares(squares[column], low), high);
            let x = mat2x4(with_gains(low, 2u * index), with_gains(high, 2u * index + 1u));
            sums[column] = vec4(
                add_octet(sums[column].x, rows[0], x),
                add_octet(sums[column].y, rows[1], x),
                add_octet(sums[column].z, rows[2], x),
                add_octet(sums[column].w, rows[3], x),
            );
        }
    }
    finish_teams(task, &sums, squares, LANES, thread);
}
