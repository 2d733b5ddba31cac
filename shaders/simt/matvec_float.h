// Quantised weights times float columns.
//
// A lane needs 32 consecutive inputs, which it would load at a stride. So the group takes a whole band, and brings the
// input to all its teams through shared memory, a unit for each lane at a time.

#define READERS THREADS

// Unrolled, the eight pieces of a ternary block would spill at three or four columns.
#if CODES == CODES_BASE3 && !CARRIES_DIGITS
#define UNROLL_PIECES ROLLED
#else
#define UNROLL_PIECES UNROLL
#endif

// By column, quad and lane. The spare lane spreads a unit's quads over the banks.
struct Staged {
    Quad quads[COLUMNS][8][LANES + 1];
};

// Stages one unit of each chunk from `first` on. A thread takes a quad, and past the row's end that is zero.
FUNCTION void stage(CONSTANT Arguments& a, Operands operands, Task task, SHARED Staged& staged, THREAD Sums& sums,
                    uint first, uint unit, uint member) {
    const uint index = (first + member / 8) * (CHUNK / 4) + 8 * unit + member % 8;
    const Layout layout = {INPUT, 0, a.stride};
    sync_group();
    UNROLL for (uint column = 0; column < COLUMNS; column++) {
        Quad x = {};
        if (4 * index < a.stride) {
            x = normed(operands, sums, column, load_quad(operands.input, layout, task.input_row + column, index), index);
        }
        staged.quads[column][member % 8][member / 8] = x;
    }
    sync_group();
}

// Scale and offset factor out of a piece, which leaves one product a weight and column.
FUNCTION void add_piece(SHARED Staged& staged, THREAD Sums& sums, THREAD const Chunk* chunks, uint piece, uint lane) {
    float dots[COLUMNS][4] = {};
    float input_sums[COLUMNS] = {};
    UNROLL for (uint quad = 0; quad < 4; quad++) {
        Quad levels[4];
        UNROLL for (uint row = 0; row < 4; row++) levels[row] = levels_of(chunks[row], piece, quad);
        UNROLL for (uint column = 0; column < COLUMNS; column++) {
            const Quad x = staged.quads[column][piece % 2 * 4 + quad][lane];
            UNROLL for (uint i = 0; i < 4; i++) {
                input_sums[column] += x[i];
                UNROLL for (uint row = 0; row < 4; row++) dots[column][row] = fused(levels[row][i], x[i], dots[column][row]);
            }
        }
    }
    UNROLL for (uint row = 0; row < 4; row++) {
        UNROLL for (uint column = 0; column < COLUMNS; column++) {
            float sum = fused(dots[column][row], scale_of(chunks[row], piece), sums.rows[column][row]);
            if (HAS_OFFSET) sum = fused(input_sums[column], -offset_of(chunks[row], piece), sum);
            sums.rows[column][row] = sum;
        }
    }
}

FUNCTION void accumulate(CONSTANT Arguments& a, Operands operands, Task task, SHARED Staged& staged, THREAD Sums& sums,
                         uint member) {
    const uint four = task.first_four + member / LANES;
    const uint count = a.stride / CHUNK;
    ROLLED for (uint first = 0; first < count; first += LANES) {
        const uint index = min(first + member % LANES, count - 1);
        Chunk chunks[4];
        UNROLL for (uint row = 0; row < 4; row++) {
            chunks[row] = load_chunk(operands.weights, a.planes, task.stored_band, row_of(four, row), index);
        }
        UNROLL_PIECES for (uint piece = 0; piece < CHUNK / 16; piece++) {
            if (piece % 2 == 0) stage(a, operands, task, staged, sums, first, piece / 2, member);
            add_piece(staged, sums, chunks, piece, member % LANES);
        }
    }
}
