// Causal attention as an online softmax, 64 positions at a time.
//
// A workgroup has up to 8 rows that share each key and value: query heads of one group, for a few columns. A
// thread first scores one position for all rows. It then takes eight dimensions of every few values, with a
// softmax of its own; these phases are merged at the end.
//
// For 1 to 4 columns the context is split among workgroups at fixed positions, and `attention_combine` follows.

#import "parts/values" as values
#import "parts/cache" as cache
#include "parts/kernel"
#include "parts/window"
{{ values.octets("queries", queries) }}
{{ cache.reader("keys", keys) }}
{{ cache.reader("values", values_cache) }}
#if mask
@bind var<storage, read_write> mask: array<u32>;
#endif
#if split
// For each column, head and split: the weighted sum of values, and then the peak score and the total weight.
@bind var<storage, read_write> partials: array<vec4<f32>>;
#else
{{ values.output() }}
#endif

#set rows = columns * shared
const THREADS = 64u;
const COLUMNS = {{ columns }}u;
const SHARED = {{ shared }}u;
const HEAD_GROUPS = {{ heads // shared }}u;
const OCTETS = {{ keys.width // 8 }}u;
const PHASES = THREADS / OCTETS;
// Finite, because drivers may assume that nothing is infinite. exp(MASKED − NO_PEAK) is 0.
const MASKED = -1e30;
const NO_PEAK = -1e29;

var<workgroup> query_rows: array<array<mat2x4<f32>, OCTETS>, {{ rows }}>;
var<workgroup> scores: array<array<f32, THREADS>, {{ rows }}>;
var<workgroup> is_seen: array<u32, THREADS>;
var<workgroup> phase_sums: array<mat2x4<f32>, THREADS>;
var<workgroup> phase_weights: array<vec2<f32>, THREADS>;

// Without `&&`: its branches, once for each column, take SwiftShader a minute to compile.
fn sees(index: u32, slot: u32, position: u32) -> bool {
    let column = current.items[min(index, current.columns - 1u)].column;
    let visible = (index < current.columns) & (column.slot == slot) & (position <= column.position)
        & (position >= window_start(column.position));
#if mask
    let block = position / {{ mask.block }}u;
    let word = mask[min(index, current.columns - 1u) * {{ mask.stride }}u + min(block / 32u, {{ mask.stride - 1 }}u)];
    return visible & (((word >> (block % 32u)) & 1u) == 1u);
#else
    return visible;
#endif
}

fn next_tile(tile: u32) -> u32 {
#if split
    // The splits take turns, so that a short context spreads as widely as a long one.
    return tile + THREADS + select(0u, {{ (splits - 1) * split }}u, (tile + THREADS) % {{ split }}u == 0u);
#else
    return tile + THREADS;
#endif
}

// Merges the phases of one row, and stores it.
fn finish(column: u32, head: u32, split: u32, thread: u32, sum: mat2x4<f32>, weights: vec2<f32>) {
    phase_sums[thread] = sum;
    phase_weights[thread] = weights;
    workgroupBarrier();
    if thread < OCTETS {
        var peak = NO_PEAK;
        for (var phase = 0u; phase < PHASES; phase++) {
            peak = max(peak, phase_weights[phase * OCTETS].x);
        }
        var merged = mat2x4<f32>();
        var total = 0.0;
        for (var phase = 0u; phase < PHASES; phase++) {
            let share = exp(phase_weights[phase * OCTETS].x - peak);
            merged += phase_sums[phase * OCTETS + thread] * share;
            total += phase_weights[phase * OCTETS].y * share;
        }
#if split
        let at = ((column * {{ heads }}u + head) * {{ splits }}u + split) * (2u * OCTETS + 1u);
        partials[at + 2u * thread] = merged[0];
        partials[at + 2u * thread + 1u] = merged[1];
        if thread == 0u {
            partials[at + 2u * OCTETS] = vec4(peak, total, 0.0, 0.0);
        }
#else
        let at = column * {{ output.stride }}u + head * {{ width }}u + 8u * thread;
#for pair in ["merged[0].xy", "merged[0].zw", "merged[1].xy", "merged[1].zw"]
        if 8u * thread + {{ 2 * loop.index0 }}u < {{ width }}u {
{{ values.put(output.type, "at + %du" | format(2 * loop.index0), pair ~ " / total") }}
        }
#endfor
#endif
    }
    workgroupBarrier();
}

fn run(group: u32, thread: u32, subgroup: u32) {
    let blocks = (current.columns + COLUMNS - 1u) / COLUMNS;
    let first_head = group % HEAD_GROUPS * SHARED;
    let first = group / HEAD_GROUPS % blocks * COLUMNS;
    let split = group / HEAD_GROUPS / blocks;
    let kv_head = first_head / {{ heads // keys.heads }}u;
#if split
    let position = current.items[first].column.position;
    let first_position = (window_start(position) / {{ split }}u + split) * {{ split }}u;
    if first_position > position || split >= {{ splits }}u {
        return;
    }
#else
    let first_position = 0u;
    if split > 0u {
        return;
    }
#endif
    for (var index = thread; index < {{ rows }}u * OCTETS; index += THREADS) {
        let row = index / OCTETS;
        let column = min(first + row / SHARED, current.columns - 1u);
        query_rows[row][index % OCTETS] = queries_octet(column, (first_head + row % SHARED) * OCTETS + index % OCTETS);
    }
    workgroupBarrier();

#for r in range(rows)
    var sum{{ r }} = mat2x4<f32>();
    var peak{{ r }} = NO_PEAK;
    var total{{ r }} = 0.0;
#endfor
    // The columns may belong to several runs, each with a cache of its own.
    let last = min(first + COLUMNS, current.columns);
    for (var next = first; next < last;) {
        let column = current.items[next].column;
        var end = column.position + 1u;
        for (next++; next < last && current.items[next].column.earlier > 0u; next++) {
            end++;
        }
        let start = max(window_start(column.position) / THREADS * THREADS, first_position);
        for (var tile = start; tile < end; tile = next_tile(tile)) {
            var any_sees = false;
#for c in range(columns)
            let sees{{ c }} = sees(first + {{ c }}u, column.slot, tile + thread);
            any_sees |= sees{{ c }};
#endfor
#for r in range(rows)
            var score{{ r }} = vec4(0.0);
#endfor
            if any_sees {
                for (var octet = 0u; octet < OCTETS; octet++) {
                    let key = keys_octet(column.slot, kv_head, tile + thread, octet);
#for r in range(rows)
                    score{{ r }} = fma(query_rows[{{ r }}][octet][1], key[1], fma(query_rows[{{ r }}][octet][0], key[0], score{{ r }}));
#endfor
                }
            }
#for r in range(rows)
            scores[{{ r }}][thread] = select(MASKED, dot(score{{ r }}, vec4({{ scale }})), sees{{ r // shared }});
#endfor
            is_seen[thread] = u32(any_sees);
            workgroupBarrier();

            let count = select(0u, min(THREADS, end - tile), thread < PHASES * OCTETS);
#for r in range(rows)
            var highest{{ r }} = peak{{ r }};
#endfor
            for (var entry = thread / OCTETS; entry < count; entry += PHASES) {
#for r in range(rows)
                highest{{ r }} = max(highest{{ r }}, scores[{{ r }}][entry]);
#endfor
            }
#for r in range(rows)
            let fade{{ r }} = exp(peak{{ r }} - highest{{ r }});
            sum{{ r }} *= fade{{ r }};
            total{{ r }} *= fade{{ r }};
            peak{{ r }} = highest{{ r }};
#endfor
            for (var entry = thread / OCTETS; entry < count; entry += PHASES) {
                if is_seen[entry] == 1u {
                    let value = values_octet(column.slot, kv_head, tile + entry, thread % OCTETS);
#for r in range(rows)
                    let weight{{ r }} = exp(scores[{{ r }}][entry] - peak{{ r }});
                    sum{{ r }} += value * weight{{ r }};
                    total{{ r }} += weight{{ r }};
#endfor
                }
            }
            workgroupBarrier();
        }
    }

    // Each row moves up to be the first, so that the code for it exists once.
    for (var row = first * SHARED; row < last * SHARED; row++) {
        finish(row / SHARED, first_head + row % SHARED, split, thread, sum0, vec2(peak0, total0));
#for r in range(1, rows)
        sum{{ r - 1 }} = sum{{ r }};
        peak{{ r - 1 }} = peak{{ r }};
        total{{ r - 1 }} = total{{ r }};
#endfor
    }
}
