// Weights times 1 to 4 columns. A chunk is loaded and decoded once for all columns, and each load of the input
// serves four rows.
//
// A few teams of 8 or 32 lanes share those rows, neighbouring lanes taking neighbouring chunks. Each team adds up in
// its warp, and one thread adds the teams in order. Their number and size follow from the format and the width, and
// every product is an explicit fused one, so a column's bits are the same at any number of columns, merged or not.

#include "matmul.h"

struct Sums {
    float rows[COLUMNS][4];
    float squares[COLUMNS];
};

// Each team's sums, with an odd stride, so that those who add them up meet in no bank.
struct Shared {
    float teams[THREADS / 8][5 * COLUMNS | 1];
};

#if INPUT == Q8

// A lane that has a whole block loads its four at once.
FUNCTION uint word_of_unit(DEVICE const Words* input, uint at, uint unit) {
    if (CHUNK < 128) return ((DEVICE const uint*)input)[4 * at + unit];
    const Words words = input[at];
    return words[unit];
}

// Codes stay unsigned. Their zero is taken off once a unit, through the stored sum of the activations.
FUNCTION void accumulate(CONSTANT Arguments& a, THREAD Sums& sums, THREAD Chunk* chunks,
                         DEVICE const Words* input, DEVICE const Words* norm_weight, uint row, uint index) {
    const uint block = index * CHUNK / 128, pieces = CHUNK == 16 ? 1 : 2;
    UNROLL for (uint own = 0; own < CHUNK / 16; own += pieces) {
        const uint first = index % (128 / CHUNK) * (CHUNK / 16) + own;
        int dots[COLUMNS][4];
        float scales[COLUMNS];
        UNROLL for (uint c = 0; c < COLUMNS; c++) {
            scales[c] = from_bits(word_of_unit(input, q8_at(a.width, row + c, 8, block), first / 2));
            const int total = ZERO ? int(word_of_unit(input, q8_at(a.width, row + c, 9, block), first / 2)) : 0;
            UNROLL for (uint r = 0; r < 4; r++) dots[c][r] = -ZERO * total;
        }
        UNROLL for (uint piece = 0; piece < pieces; piece++) {
            Words x[COLUMNS];
            UNROLL for (uint c = 0; c < COLUMNS; c++) x[c] = input[q8_at(a.width, row + c, first + piece, block)];
            UNROLL for (uint quad = 0; quad < 4; quad++) {
                UNROLL for (uint r = 0; r < 4; r++) {
                    const uint codes = codes_of(chunks[r], 4 * (own + piece) + quad);
                    UNROLL for (uint c = 0; c < COLUMNS; c++) dots[c][r] = dot_bytes(codes, x[c][quad], dots[c][r]);
                }
            }
        }
        UNROLL for (uint r = 0; r < 4; r++) {
            const float scale = scale_of(chunks[r], 0);
            UNROLL for (uint c = 0; c < COLUMNS; c++) {
                sums.rows[c][r] = fused(float(dots[c][r]), scale * scales[c], sums.rows[c][r]);
            }
        }
    }
}

#else

// Weights under one scale.
#define RUN (CHUNK < 32 ? CHUNK : GROUPS == SIGNED16 || GROUPS == NIBBLES16 ? 16 : 32)
// Weights whose code is unrolled. For more than a unit, the loads that a compiler moves up would take every register.
#define STRETCH (CHUNK > 32 && CODES != BASE3 ? 32 : CHUNK)

// The scale of the norm factors out of the sum, so its squares are gathered in the same pass.
FUNCTION Octet load_input(CONSTANT Arguments& a, DEVICE const Words* input, DEVICE const Words* norm_weight,
                          uint row, uint index, THREAD float& squares) {
    Octet x = load_octet(input, INPUT, row * (a.stride / 8) + index);
    if (IS_DENSE && 8 * index + 8 > a.width) {
        UNROLL for (uint i = 0; i < 8; i++) x.at[i] = 8 * index + i < a.width ? x.at[i] : 0.0f;
    }
    if (HAS_NORM) {
        const Octet weight = load_floats(norm_weight, index);
        UNROLL for (uint i = 0; i < 8; i++) {
            squares = fused(x.at[i], x.at[i], squares);
            x.at[i] *= weight.at[i];
        }
    }
    return x;
}

// Scale and offset factor out of a run, which leaves one conversion a weight and one product a column.
FUNCTION void add_stretch(CONSTANT Arguments& a, THREAD Sums& sums, THREAD const Chunk* chunks,
                          DEVICE const Words* input, DEVICE const Words* norm_weight, uint row, uint octet) {
    UNROLL for (uint first = 0; first < STRETCH; first += RUN) {
        float dots[COLUMNS][4] = {}, totals[COLUMNS] = {};
        UNROLL for (uint at = first; at < first + RUN; at += 8) {
            Octet x[COLUMNS];
            UNROLL for (uint c = 0; c < COLUMNS; c++) {
                x[c] = load_input(a, input, norm_weight, row + c, octet + at / 8, sums.squares[c]);
                UNROLL for (uint i = 0; i < 8 * HAS_OFFSET; i++) totals[c] += x[c].at[i];
            }
            UNROLL for (uint quad = 0; quad < 2; quad++) {
                UNROLL for (uint r = 0; r < 4; r++) {
                    const Quad levels = levels_of(chunks[r], at / 4 + quad);
                    UNROLL for (uint c = 0; c < COLUMNS; c++) {
                        UNROLL for (uint i = 0; i < 4; i++) {
                            dots[c][r] = fused(levels[i], x[c].at[4 * quad + i], dots[c][r]);
                        }
                    }
                }
            }
        }
        UNROLL for (uint r = 0; r < 4; r++) {
            const float scale = IS_DENSE ? 1.0f : scale_of(chunks[r], first / 16);
            const float offset = offset_of(chunks[r], first / 16);
            UNROLL for (uint c = 0; c < COLUMNS; c++) {
                sums.rows[c][r] = fused(dots[c][r], scale, sums.rows[c][r]);
                if (HAS_OFFSET) sums.rows[c][r] = fused(totals[c], -offset, sums.rows[c][r]);
            }
        }
    }
}

FUNCTION void accumulate(CONSTANT Arguments& a, THREAD Sums& sums, THREAD Chunk* chunks,
                         DEVICE const Words* input, DEVICE const Words* norm_weight, uint row, uint index) {
    ROLLED for (uint first = 0; first < CHUNK; first += STRETCH) {
        add_stretch(a, sums, chunks, input, norm_weight, row, index * (CHUNK / 8) + first / 8);
        if (STRETCH < CHUNK) {
            UNROLL for (uint r = 0; r < 4; r++) drop_unit(chunks[r]);
        }
    }
}

#endif

FUNCTION void multiply(CONSTANT Arguments& a, DEVICE const Words* weights, DEVICE const Words* input,
                       DEVICE const Words* norm_weight, DEVICE const uint* experts, Results results,
                       SHARED Shared& shared, uint group, uint member) {
    const uint sharing = a.lanes * a.teams, pairs = THREADS / sharing, per_task = (8 * a.bands + pairs - 1) / pairs;
    const uint task = group / per_task, first_pair = group % per_task * pairs;
    if (task >= a.tasks) return;
    // With experts, each choice of each column is a task of one column.
    const uint expert = a.used ? experts[task / a.used * 32 + task % a.used] - a.first_expert : 0;
    if (expert >= a.experts) return;

    Sums sums = {};
    const uint pair = first_pair + member / sharing, row = task / a.fan_out;
    if (member < pairs * sharing && pair < 8 * a.bands) {
        for (uint index = member % sharing; index < a.stride / CHUNK; index += sharing) {
            Chunk chunks[4];
            UNROLL for (uint r = 0; r < 4; r++) {
                chunks[r] = load_chunk(weights, a.planes, expert * a.bands + pair / 8, row_of(pair % 8, r), index);
            }
            accumulate(a, sums, chunks, input, norm_weight, row, index);
        }
    }

    const uint team = member / a.lanes;
    UNROLL for (uint c = 0; c < COLUMNS; c++) {
        UNROLL for (uint r = 0; r < 4 + HAS_NORM; r++) {
            const float sum = team_sum(r < 4 ? sums.rows[c][r % 4] : sums.squares[c], a.lanes);
            if (member == team * a.lanes) shared.teams[team][5 * c + r] = sum;
        }
    }
    sync_group();

    const uint own = member / COLUMNS, column = member % COLUMNS;
    if (own >= pairs || first_pair + own >= 8 * a.bands) return;
    float totals[5] = {};
    for (uint other = own * a.teams; other < (own + 1) * a.teams; other++) {
        UNROLL for (uint r = 0; r < 4 + HAS_NORM; r++) totals[r] += shared.teams[other][5 * column + r];
    }
    const float scale = HAS_NORM ? inverse_root(fused(totals[4], 1.0f / float(a.width), a.epsilon)) : 1.0f;
    Quad scaled;
    UNROLL for (uint r = 0; r < 4; r++) scaled[r] = totals[r] * scale;
    const uint band = a.first_band + (first_pair + own) / 8;
    finish(a, results, part_of(a, band), band, (first_pair + own) % 8, task + column, scaled);
}
