// Float weights times float columns.
// A lane takes eight weights of each row, so neighbouring lanes load neighbouring inputs too.

#define READERS LANES

struct Staged {};

FUNCTION void accumulate(CONSTANT Arguments& a, Operands operands, Task task, SHARED Staged& staged, THREAD Sums& sums,
                         uint member) {
    const uint four = task.first_four + member / LANES;
    const Layout layout = {INPUT, 0, a.stride};
    ROLLED for (uint index = member % LANES; index < a.stride / 8; index += LANES) {
        StoredOctet rows[4];
        UNROLL for (uint row = 0; row < 4; row++) {
            rows[row] = load_weights(operands.weights, a.planes, task.stored_band, row_of(four, row), index);
        }
        UNROLL for (uint column = 0; column < COLUMNS; column++) {
            Octet octet = load_octet(operands.input, layout, task.input_row + column, index);
            // A row's padding may hold anything.
            if (8 * index + 8 > a.width) {
                UNROLL for (uint i = 0; i < 8; i++) {
                    if (8 * index + i >= a.width) octet.quads[i / 4][i % 4] = 0.0f;
                }
            }
            UNROLL for (uint quad = 0; quad < 2; quad++) {
                const Quad x = normed(operands, sums, column, octet.quads[quad], 2 * index + quad);
                UNROLL for (uint row = 0; row < 4; row++) {
                    UNROLL for (uint i = 0; i < 4; i++) {
                        sums.rows[column][row] = fused(weight_of(rows[row], 4 * quad + i), x[i], sums.rows[column][row]);
                    }
                }
            }
        }
    }
}
