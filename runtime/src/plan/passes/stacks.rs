//! Decides what a device stores. Equal stacks are stored once, so a tied embedding is too.

use std::sync::Arc;

use crate::{
    plan::{Affine, Graph, Op, Projection},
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
                op.affine = take_affine(&mut op.parts);
            }
            _ => {}
        }
    }
}

/// The parts' scales and biases in the order of their stack's bands, unless none has any.
fn take_affine(parts: &mut [Projection]) -> Option<Arc<[f32]>> {
    if parts.iter().flat_map(|part| &part.affines).all(Affine::is_identity) {
        return None;
    }
    let mut bands = Vec::new();
    for expert in 0..parts[0].rows.first().experts.len() {
        for part in &*parts {
            bands.extend(affine_bands(part, expert));
        }
    }
    // Each plan has a copy of its ops.
    for part in parts {
        part.affines.clear();
    }
    Some(bands.as_flattened().as_flattened().into())
}

/// For each band of one expert's part, the scales and then the biases.
fn affine_bands(part: &Projection, expert: usize) -> Vec<[[f32; BAND]; 2]> {
    // Adding −0 changes no bit, so a part without a bias gives what it would give unmerged.
    const NO_BIAS: f32 = -0.0;
    let rows = part.rows.first().rows;
    let mut bands = vec![[[1.0; BAND], [NO_BIAS; BAND]]; part.rows.bands()];
    for (matrix, affine) in part.affines.iter().enumerate() {
        for row in 0..rows {
            let position = part.rows.position(matrix, row);
            let [scales, biases] = &mut bands[position / BAND];
            scales[position % BAND] = affine.scales.as_ref().map_or(1.0, |scales| scales[expert]);
            biases[position % BAND] = affine.bias.as_ref().map_or(NO_BIAS, |bias| bias[expert * rows + row]);
        }
    }
    bands
}
