//! Tensors that are split among buffers, because they are over a GPU's binding limit.

use super::{
    bench::{Bench, WIDE, graph, run},
    devices::Target,
};
use crate::{backend::Column, plan::Function, weights::Format};

/// The limit that the target has.
pub(crate) const SMALL_BINDING: u64 = 1 << 20;

pub(crate) fn check_split_tensors(target: &Target) {
    // The cut falls inside the paired part.
    let merged = graph(1024, |graph, x, random| {
        let x = graph.map(x);
        let [first, gate, up] = [(); 3].map(|()| graph.matmul(random.matrix(Format::F16, 230, 1024), None, x, None));
        let product = graph.map(Function::Silu.of(gate) * up);
        graph.map(first + product)
    });
    let routed = graph(256, |graph, x, random| {
        let (narrow, logits) = (graph.map(x), graph.map(x.part(0, 9)));
        let (experts, weights) = graph.route(logits, 2, true);
        let outputs = graph.matmul(random.experts(Format::F16, 9, 300, 256), None, narrow, Some(experts));
        graph.map(weights.view(0, &[(300, 0)]) * outputs.choice(0) + outputs.choice(1))
    });
    let table = graph(32, |graph, _, random| graph.embed(random.matrix(Format::F32, 1500, 256), 1.0));
    for graph in [merged, routed, table] {
        let mut bench = Bench::new(target, &graph);
        for count in [3, WIDE] {
            let spread =
                |column: Column| Column { token: Some(1499 - column.cache_index as u32 * 599 % 1500), ..column };
            bench.check(run(0, 0..count).into_iter().map(spread).collect());
        }
    }
}
