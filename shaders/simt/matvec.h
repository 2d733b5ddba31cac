// Weights times the columns of a decode step, with the teams and the tasks of `parts/teams.wgsl`.
//
// The size of a team follows from the weight type and the width, and every product is an explicit fused one, so a
// column's bits are the same at any number of columns, merged or not.

// Four columns of floats leave no registers for the remainders of base 3.
#define CARRIES_DIGITS (INPUT == Q8 || COLUMNS <= 2)

#include "matmul.h"

#define TEAMS (THREADS / LANES)
#define GROUPS_PER_BAND (8 / TEAMS)
// The lanes that add up by shuffles.
#define SPAN (LANES < 32 ? LANES : 32)

struct Task {
    // Within the shard or the expert, and among the bands that are stored.
    uint band, stored_band, first_four;
    // The first row of the output and of the input, and how many there are. With none the group is idle.
    uint row, input_row, columns;
};

struct Operands {
    Weights weights;
    DEVICE const Words* input;
    DEVICE const Words* norm_weight;
};

// For each column, the sums of the team's four rows. The norm's scale factors out of them, so its squares are gathered
// in the same pass.
struct Sums {
    Quad rows[COLUMNS];
    Quad squares;
};

// Quad `index` of a column's input, times the norm's weights.
FUNCTION Quad normed(Operands operands, THREAD Sums& sums, uint column, Quad x, uint index) {
    if (HAS_NORM) {
        const Quad gains = floats_of_bits(operands.norm_weight[index]);
        UNROLL for (uint i = 0; i < 4; i++) {
            sums.squares[column] = fused(x[i], x[i], sums.squares[column]);
            x[i] *= gains[i];
        }
    }
    return x;
}

// Each defines `accumulate`, its `Staged` memory, and the `READERS` threads that together see the whole input.
#if IS_DENSE
#include "matvec_dense.h"
#elif INPUT == Q8
#include "matvec_int8.h"
#else
#include "matvec_float.h"
#endif

struct Shared {
    Staged staged;
    // A list for each column, and one for the squares.
    float partials[COLUMNS + HAS_NORM][THREADS / SPAN][4];
};

FUNCTION Task task_of(CONSTANT Arguments& a, CONSTANT Step* current, DEVICE const uint* experts, uint group) {
    if (IS_ROUTED) {
        // Each choice of each column is a task of one column.
        const uint band = group / GROUPS_PER_BAND % a.bands;
        const uint row = group / GROUPS_PER_BAND / a.bands;
        const uint expert = row < current->columns * a.used ? experts[row / a.used * 32 + row % a.used] - a.first_expert : NONE;
        return {band, expert * a.bands + band, group % GROUPS_PER_BAND * TEAMS, row, row / a.fan_out, expert < a.experts};
    }
    const uint rows = COLUMNS == 4 ? rows_of(a, current) : COLUMNS;
    const uint batches = (rows + 3) / 4;
    const uint row = group % batches * COLUMNS;
    const uint band = group / batches / GROUPS_PER_BAND;
    const uint columns = band < a.bands ? min(rows - row, uint(COLUMNS)) : 0;
    return {band, band, group / batches % GROUPS_PER_BAND * TEAMS, row, row, columns};
}

// Each of the first two exchanges leaves a lane with half its components, which saves two shuffles in three.
FUNCTION void share(SHARED Shared& shared, uint list, Quad term, uint member) {
    const bool odd = member & 1;
    const float first = (odd ? term[1] : term[0]) + shuffle_xor(odd ? term[0] : term[1], 1);
    const float second = (odd ? term[3] : term[2]) + shuffle_xor(odd ? term[2] : term[3], 1);
    const bool upper = member & 2;
    float sum = (upper ? second : first) + shuffle_xor(upper ? first : second, 2);
    UNROLL for (uint mask = 4; mask < SPAN; mask *= 2) sum += shuffle_xor(sum, mask);
    if (member % SPAN < 4) shared.partials[list][member / SPAN][member % 4] = sum;
}

// Of what the `count` threads around `member` have shared.
FUNCTION float total(SHARED Shared& shared, uint list, uint component, uint member, uint count) {
    float sum = 0.0f;
    UNROLL for (uint index = 0; index < count / SPAN; index++) {
        sum += shared.partials[list][member / count * (count / SPAN) + index][component];
    }
    return sum;
}

FUNCTION void multiply(CONSTANT Arguments& a, CONSTANT Step* current, Operands operands, DEVICE const uint* experts,
                       Results results, SHARED Shared& shared, uint group, uint member) {
    const Task task = task_of(a, current, experts, group);
    if (task.columns == 0) return;
    Sums sums = {};
    accumulate(a, operands, task, shared.staged, sums, member);

    UNROLL for (uint column = 0; column < COLUMNS; column++) share(shared, column, sums.rows[column], member);
    if (HAS_NORM) share(shared, COLUMNS * HAS_NORM, sums.squares, member);
    sync_group();

    const uint team = member % TEAMS, column = member / TEAMS;
    if (column >= task.columns) return;
    float scale = 1.0f;
    if (HAS_NORM) {
        const float squares = total(shared, COLUMNS * HAS_NORM, column, team * LANES, READERS);
        scale = inverse_root(fused(squares, 1.0f / float(a.width), a.epsilon));
    }
    Quad totals;
    UNROLL for (uint row = 0; row < 4; row++) totals[row] = total(shared, column, row, team * LANES, LANES) * scale;
    finish(a, results, part_of(a, task.band), task.band, task.stored_band, task.first_four + team, task.row + column,
           totals);
}
