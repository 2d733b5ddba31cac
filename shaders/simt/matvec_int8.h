// Quantised weights times int8 columns, by packed dot products.

#define READERS LANES

struct Staged {};

// Adds one group of the chunks, which are number `index` of their rows. Codes stay unsigned: their zero is taken off
// at once, through the sum of the activations.
FUNCTION void add_group(CONSTANT Arguments& a, Operands operands, Task task, THREAD Sums& sums,
                        THREAD const Chunk* chunks, uint index, uint group) {
    const uint first = group * GROUP / 16;
    // A row that other matrices read too may be laid out for fewer units a lane than a chunk has.
    const uint place = index * (CHUNK / 32 / LANE_UNITS) + first / 2 / LANE_UNITS;
    int dots[COLUMNS][4] = {};
    UNROLL for (uint piece = first; piece < first + GROUP / 16; piece++) {
        Words inputs[COLUMNS];
        UNROLL for (uint column = 0; column < COLUMNS; column++) {
            inputs[column] = *piece_at(operands.input, a.width, task.input_row + column, place, piece % (2 * LANE_UNITS));
        }
        // Four codes meet every column before the next are decoded, so that they hold one register.
        UNROLL for (uint row = 0; row < 4; row++) {
            UNROLL for (uint quad = 0; quad < 4; quad++) {
                const uint codes = codes_of(chunks[row], piece, quad);
                UNROLL for (uint column = 0; column < COLUMNS; column++) {
                    dots[column][row] = dot_bytes(codes, inputs[column][quad], dots[column][row]);
                }
            }
        }
    }
    UNROLL for (uint column = 0; column < COLUMNS; column++) {
        const Pair unit = *unit_at(operands.input, a.width, task.input_row + column, place, first / 2 % LANE_UNITS);
        const int input_sum = sum_of(unit[1], first % 2);
        UNROLL for (uint row = 0; row < 4; row++) {
            float product = float(dots[column][row] - ZERO * input_sum) * scale_of(chunks[row], first);
            if (HAS_OFFSET) product = fused(offset_of(chunks[row], first), -float(input_sum), product);
            sums.rows[column][row] = fused(product, from_bits(unit[0]), sums.rows[column][row]);
        }
    }
}

FUNCTION void accumulate(CONSTANT Arguments& a, Operands operands, Task task, SHARED Staged& staged, THREAD Sums& sums,
                         uint member) {
    const uint four = task.first_four + member / LANES;
    ROLLED for (uint index = member % LANES; index < a.stride / CHUNK; index += LANES) {
        Chunk chunks[4];
        UNROLL for (uint row = 0; row < 4; row++) {
            chunks[row] = load_chunk(operands.weights, a.planes, task.stored_band, row_of(four, row), index);
        }
        UNROLL for (uint group = 0; group < CHUNK / GROUP; group++) add_group(a, operands, task, sums, chunks, index, group);
    }
}
