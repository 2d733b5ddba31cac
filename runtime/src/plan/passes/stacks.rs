//! Decides what a device stores. Equal stacks are stored once, so a tied embedding is too.

use crate::{
    plan::{Graph, Op, Projection},
    weights::{BAND, PartRows, Stack},
};

pub(super) fn assign(graph: &mut Graph, stacks: &mut Vec<Stack>) {
    let mut index_of = |parts: Vec<PartRows>| {
        let stack = Stack { parts };
        stacks.iter().position(|known| *known == stack).unwrap_or_else(|| {
            stacks.push(stack);
            stacks.len() - 1
        })
    };
    for node in &mut graph.nodes {
        match &mut node.op {
            Op::Embed(op) => op.stack = index_of(vec![op.rows.clone()]),
            Op::Matmul(op) => {
                op.stack = index_of(op.parts.iter().map(|part| part.rows.clone()).collect());
                let biased = op.parts.iter().flat_map(|part| &part.biases).any(Option::is_some);
                op.bias = biased.then(|| op.parts.iter_mut().flat_map(take_bias_by_row).collect());
            }
            _ => {}
        }
    }
}

fn take_bias_by_row(part: &mut Projection) -> Vec<f32> {
    // Adding −0 changes no bit, so a part without a bias gives what it would give unmerged.
    let mut by_row = vec![-0.0; part.rows.bands() * BAND];
    for (matrix, bias) in part.biases.drain(..).enumerate() {
        for (row, bias) in bias.into_iter().flatten().enumerate() {
            by_row[part.rows.position(matrix, row)] = bias;
        }
    }
    by_row
}
