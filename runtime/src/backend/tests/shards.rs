//! Tensors that are split among buffers, because they are over a GPU's binding limit.

use super::{
    bench::{Bench, WIDE, graph, run},
    devices::Target,
    gates::affine_experts,
};
use crate::{backend::Column, plan::Function, weights::Format};

/// The binding limit that the target must have for [`check_split_tensors`].
pub(crate) const SMALL_BINDING: u64 = 1 << 20;
const VOCABULARY: usize = 1500;

pub(crate) fn check_split_tensors(target: &Target) {
    // The cut falls inside the paired part.
    let merged = graph(1024, |graph, x, random| {
        let x = graph.map(x);
        let first = graph.matmul(random.matrix(Format::F16, 230, 1024), None, x, None);
        let gate = graph.matmul(random.matrix(Format::F16, 230, 1024), None, x, None);
        let up = graph.matmul(random.matrix(Format::F16, 230, 1024), None, x, None);
        let product = graph.map(Function::Silu.of(gate) * up);
        graph.map(first + product)
    });
    let routed = graph(256, |graph, x, random| {
        let halves = graph.map(x);
        let logits = graph.map(x.part(0, 9));
        let (experts, weights) = graph.route(logits, 2, true);
        let outputs = affine_experts(graph, random, Format::F16, [9, 300], [halves, experts]);
        graph.map(weights.view(0, &[(300, 0)]) * outputs.choice(0) + outputs.choice(1))
    });
    let table = graph(32, |graph, _, random| graph.embed(random.matrix(Format::F32, VOCABULARY, 256), 1.0));
    for graph in [merged, routed, table] {
        let mut bench = Bench::new(target, &graph);
        for count in [3, WIDE] {
            bench.check(run(0, 0..count).into_iter().map(with_scattered_token).collect());
        }
    }
}

/// Gives a column a token that is far from its neighbours', starting with the last, so that every shard is read.
fn with_scattered_token(column: Column) -> Column {
    const STRIDE: usize = 599;
    let token = VOCABULARY - 1 - column.cache_index * STRIDE % VOCABULARY;
    Column { token: Some(token as u32), ..column }
}
