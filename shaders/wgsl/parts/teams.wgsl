// What the mat-vec kernels share. A team of lanes walks along four rows, neighbouring lanes taking neighbouring
// chunks, and each chunk is loaded and decoded once for up to four columns. A step with more has a workgroup for each
// four, and those are neighbours, so that the weights come from the cache.
//
// The order of a sum depends only on the weight type, the width and the size of a team. So a column's bits are the
// same at any number of columns, merged or not. Every product is an explicit `fma` to keep the compiler to that.

#include "parts/epilogue"

const THREADS = {{ threads }}u;
const LANES = {{ lanes }}u;
const TEAMS = THREADS / LANES;
const COLUMNS = {{ columns }}u;
const GROUPS_PER_BAND = 8u / TEAMS;

// For each column, the sums of the team's four rows.
alias Sums = array<vec4<f32>, COLUMNS>;

struct Task {
    // Within the shard or the expert, and among the bands that are stored.
    band: u32,
    stored_band: u32,
    first_four: u32,
    // The first row of the output and of the input, and how many there are. With none the workgroup is idle.
    row: u32,
    input_row: u32,
    columns: u32,
}

#if experts
@bind var<storage, read_write> experts: array<u32>;
var<workgroup> chosen: u32;

// Each choice of each column is a task of one column.
fn task_of(group: u32, thread: u32) -> Task {
    const USED = {{ experts.used }}u;
    let band = group / GROUPS_PER_BAND % BANDS;
    let row = group / GROUPS_PER_BAND / BANDS;
    if row >= current.columns * USED {
        return Task();
    }
    if thread == 0u {
        chosen = experts[row / USED * 32u + row % USED];
    }
    let expert = workgroupUniformLoad(&chosen) - {{ experts.first }}u;
    let is_in_shard = expert < {{ experts.count }}u;
    let input_row = row / {{ experts.fan_out }}u;
    return Task(band, expert * BANDS + band, group % GROUPS_PER_BAND * TEAMS, row, input_row, u32(is_in_shard));
}
#else
fn task_of(group: u32, thread: u32) -> Task {
    let rows = current.{{ extent }};
    let batches = select(1u, (rows + 3u) / 4u, COLUMNS == 4u);
    let row = group % batches * COLUMNS;
    let band = group / batches / GROUPS_PER_BAND;
    let columns = select(0u, min(rows - row, COLUMNS), band < BANDS);
    return Task(band, band, group / batches % GROUPS_PER_BAND * TEAMS, row, row, columns);
}
#endif

// The lanes that add up by shuffles. The rest of a team meets in `partials`: a list for each column, and one for the
// columns' sums of squares.
const SPAN = min(SUBGROUP, LANES);
var<workgroup> partials: array<array<array<f32, 4>, THREADS / SPAN>, COLUMNS + {{ 1 if norm else 0 }}u>;

fn share(list: u32, term: vec4<f32>, thread: u32) {
#if features.subgroup_lanes > 1
    // Each of the first two exchanges leaves a lane with half its components, which saves two shuffles in three.
    let odd = (thread & 1u) != 0u;
    let pair = select(term.xz, term.yw, odd) + subgroupShuffleXor(select(term.yw, term.xz, odd), 1u);
    let upper = (thread & 2u) != 0u;
    var sum = select(pair.x, pair.y, upper) + subgroupShuffleXor(select(pair.y, pair.x, upper), 2u);
    for (var level = 2u; level < 7u; level++) {
        if (1u << level) < SPAN {
            sum += subgroupShuffleXor(sum, 1u << level);
        }
    }
    if thread % SPAN < 4u {
        partials[list][thread / SPAN][thread % 4u] = sum;
    }
#else
    partials[list][thread] = array(term.x, term.y, term.z, term.w);
#endif
}

// Of what the `count` threads around `thread` have shared.
fn total(list: u32, thread: u32, count: u32) -> vec4<f32> {
    var sum = vec4(0.0);
    for (var index = 0u; index < count / SPAN; index++) {
        let terms = partials[list][thread / count * (count / SPAN) + index];
        sum += vec4(terms[0], terms[1], terms[2], terms[3]);
    }
    return sum;
}

#if norm
@bind var<storage, read> norm_weight: array<vec4<f32>>;
#endif

// Quad `index` of a column's input, times the norm's weights. The norm's scale factors out of the sums.
fn with_gains(x: vec4<f32>, index: u32) -> vec4<f32> {
    return x{{ " * norm_weight[index]" if norm }};
}

fn add_squares(sum: f32, x: vec4<f32>) -> f32 {
    return fma(x.w, x.w, fma(x.z, x.z, fma(x.y, x.y, fma(x.x, x.x, sum))));
}

fn add_products(sum: f32, weights: vec4<f32>, x: vec4<f32>) -> f32 {
    return fma(weights.w, x.w, fma(weights.z, x.z, fma(weights.y, x.y, fma(weights.x, x.x, sum))));
}

// Adds up each team's sums, and stores them. Each `readers` threads have seen the whole input, and have its `squares`.
fn finish_teams(task: Task, sums: ptr<function, Sums>, squares: array<f32, 4>, readers: u32, thread: u32) {
    for (var column = 0u; column < COLUMNS; column++) {
        share(column, (*sums)[column], thread);
    }
#if norm
    share(COLUMNS, vec4(squares[0], squares[1], squares[2], squares[3]), thread);
#endif
    workgroupBarrier();

    let team = thread % TEAMS;
    let column = thread / TEAMS;
    if column < task.columns {
        var totals = total(column, team * LANES, LANES);
#if norm
        totals *= inverseSqrt(fma(total(COLUMNS, team * LANES, readers)[column], 1.0 / {{ input.width }}.0, {{ norm }}));
#endif
        finish(task.band, task.stored_band, task.first_four + team, task.row + column, totals);
    }
}
