// A thread's share of a GEMM tile: two fours of rows, by `OWN_COLUMNS` neighbouring columns.

const OWN_COLUMNS = COLUMNS / 8u;
const ROW_THREADS = THREADS / 8u;

// For each column, the sums of one four.
alias Sums = array<vec4<f32>, OWN_COLUMNS>;

// A value for each row of a tile, and for each column. The last index is a constant where a thread reads them, so that
// a check of the bounds does not keep the compiler from reading several at once.
alias RowWords = array<array<u32, 4>, THREADS / 4u>;
alias ColumnWords = array<array<u32, OWN_COLUMNS>, 8>;

fn vector_of(four: array<u32, 4>) -> vec4<u32> {
    return vec4(four[0], four[1], four[2], four[3]);
}

// The fours lie half a tile apart, so that neighbouring threads read neighbouring workgroup memory.
fn own_four(thread: u32, side: u32) -> u32 {
    return side * ROW_THREADS + thread % ROW_THREADS;
}

fn first_column(thread: u32) -> u32 {
    return thread / ROW_THREADS * OWN_COLUMNS;
}

// Each column's sums move up to be the first, so that the code of the epilogue exists once.
fn finish_thread(tile: Tile, thread: u32, sums: ptr<function, array<Sums, 2>>) {
    let first = first_column(thread);
    for (var index = 0u; index < 2u * OWN_COLUMNS && output_row(tile, first + index / 2u) != NONE; index++) {
#if repairs
        if spoilt_columns[first + index / 2u] == 1u {
            finish_four(tile, own_four(thread, index % 2u), first + index / 2u, (*sums)[0][0]);
        }
#else
        finish_four(tile, own_four(thread, index % 2u), first + index / 2u, (*sums)[0][0]);
#endif
        for (var column = 0u; column < OWN_COLUMNS; column++) {
            (*sums)[0][column] = (*sums)[1][column];
            (*sums)[1][column] = (*sums)[0][min(column + 1u, OWN_COLUMNS - 1u)];
        }
    }
}
