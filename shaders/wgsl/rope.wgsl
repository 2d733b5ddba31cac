// Norms and rotates heads, and stores them for attention. A workgroup takes one head of one column.

#import "parts/values" as values
#import "parts/cache" as cache
#include "parts/kernel"
#include "parts/sum"
#for type in inputs
{{ values.scalars("input" ~ loop.index0, type) }}
#endfor
{{ values.output() }}
// In 2⁻³² turns a position. A uniform, because the storage bindings can all be taken.
@bind var<uniform> frequencies: array<vec4<u32>, {{ (pairs + 3) // 4 }}>;
#for set in sets
#if set.norm
@bind var<storage, read> norm{{ loop.index0 }}: array<f32>;
#endif
#if set.cache
{{ cache.writer("cache" ~ loop.index0, set.cache) }}
#endif
#endfor

const THREADS = 64u;
const WIDTH = {{ width }}u;
const PADDED = (WIDTH + 31u) / 32u * 32u;
const PAIRS = {{ pairs }}u;

var<workgroup> scratch: array<f32, THREADS>;
var<workgroup> finished: array<f32, PADDED>;

fn rotate(thread: u32, position: u32) {
    for (var pair = thread; pair < PAIRS; pair += THREADS) {
        // The product wraps into −π to π, where sin and cos are accurate.
        let angle = f32(bitcast<i32>(frequencies[pair / 4u][pair % 4u] * position)) * (6.283185307179586 / 4294967296.0);
        let turn = vec2(cos(angle), sin(angle)) * {{ gain }};
        let at = {{ "vec2(2u * pair, 2u * pair + 1u)" if adjacent else "vec2(pair, pair + PAIRS)" }};
        let x = vec2(finished[at.x], finished[at.y]);
        finished[at.x] = x.x * turn.x - x.y * turn.y;
        finished[at.y] = x.x * turn.y + x.y * turn.x;
    }
    workgroupBarrier();
}

fn run(group: u32, thread: u32, subgroup: u32) {
    let row = group / {{ heads }}u;
    if row >= current.columns {
        return;
    }
    let column = current.items[row].column;
#for set in sets
#set block = set.cache.block if set.cache else 1
    if group % {{ heads }}u - {{ set.first }}u < {{ set.heads }}u && (column.position + 1u) % {{ block }}u == 0u {
        let head = group % {{ heads }}u - {{ set.first }}u;
        var squares = 0.0;
        for (var index = thread; index < PADDED; index += THREADS) {
            let i = head * WIDTH + min(index, WIDTH - 1u);
            let element = select(0.0, {{ set.input }}, index < WIDTH);
            squares = fma(element, element, squares);
            finished[index] = element;
        }
#if set.norm
        let scale = inverseSqrt(team_sum(squares, thread, THREADS, subgroup) / f32(WIDTH) + {{ epsilon }});
        for (var index = thread; index < WIDTH; index += THREADS) {
            finished[index] *= scale * norm{{ loop.index0 }}[index];
        }
#endif
        workgroupBarrier();
#if set.rotate
        rotate(thread, column.position - {{ block - 1 }}u);
#endif
#if set.cache
        for (var cell = thread; cell < {{ set.cache.cells }}u; cell += THREADS) {
            cache{{ loop.index0 }}_store(column.slot, head, column.position / {{ block }}u, cell);
        }
#else
        for (var index = 2u * thread; index < PADDED; index += 2u * THREADS) {
            let at = (row * {{ set.heads }}u + head) * PADDED + index;
{{ values.put(output.type, "at", "vec2(finished[index], finished[index + 1u])") }}
        }
#endif
    }
#endfor
}
