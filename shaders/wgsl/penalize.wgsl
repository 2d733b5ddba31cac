// Applies the repetition penalty to a page of 1024 logits, and finds the page's best. `sample` follows.

#include "parts/kernel"
#include "parts/argmax"
@bind var<storage, read_write> logits: array<vec4<f32>>;
@bind var<storage, read> history: array<u32>;
@bind var<storage, read_write> scores: array<vec4<f32>>;
@bind var<storage, read_write> peaks: array<Best>;

const THREADS = 256u;
const PAGES = {{ pages }}u;

var<workgroup> seen: array<atomic<u32>, 32>;

fn run(group: u32, thread: u32, subgroup: u32) {
    let row = group / PAGES;
    if row >= current.outputs {
        return;
    }
    let output = current.items[row].output;
    let column = current.items[output.column].column;
    let first = group % PAGES * 1024u + 4u * thread;
    var page = logits[(row * {{ logits.stride }}u + min(first, {{ logits.stride - 4 }}u)) / 4u];
    let is_finite = (bitcast<vec4<u32>>(page) & vec4(0x7f800000u)) != vec4(0x7f800000u);

    if output.penalty != 1.0 {
        if thread < 32u {
            atomicStore(&seen[thread], 0u);
        }
        workgroupBarrier();
        for (var position = thread; position <= column.position; position += THREADS) {
            let token = history[column.slot * {{ context + 1 }}u + position];
            if token / 1024u == group % PAGES {
                atomicOr(&seen[token / 32u % 32u], 1u << (token % 32u));
            }
        }
        workgroupBarrier();
        let bits = vec4(atomicLoad(&seen[thread / 8u]) >> (thread % 8u * 4u)) & vec4(1u, 2u, 4u, 8u);
        page = select(page, select(page * output.penalty, page / output.penalty, page > vec4(0.0)), bits != vec4(0u));
    }

    var best = WORST;
#for lane in range(4)
    if first + {{ lane }}u < {{ logits.width }}u {
        // A logit that is not finite wins, with no token.
        let own = Best(select(3.4e38, page[{{ lane }}], is_finite[{{ lane }}]), select(NONE, first + {{ lane }}u, is_finite[{{ lane }}]));
        best = better(best, own);
    }
#endfor
    scores[group * THREADS + thread] = page;
    best = argmax(best, thread);
    if thread == 0u {
        peaks[group] = best;
    }
}
