//! The graphs that make up a model.

use super::{Graph, Op, Optimization, optimize};
use crate::weights::{Matrix, Stack};

pub(crate) struct Network {
    pub trunk: Graph,
    /// Guesses the token after next. Each of its inputs is fed from the output of the same name: the trunk's for the
    /// first draft, and its own for the later ones.
    pub draft_head: Option<Graph>,
    pub vocabulary: usize,
}

impl Network {
    pub fn graphs(&self) -> impl Iterator<Item = &Graph> {
        [&self.trunk].into_iter().chain(&self.draft_head)
    }

    /// The widest sliding window of a cache that keeps no more.
    pub fn window(&self) -> Option<usize> {
        self.graphs().filter_map(Graph::window).max()
    }

    /// The layers of the trunk.
    #[cfg(not(target_family = "wasm"))]
    pub fn layers(&self) -> usize {
        self.trunk.nodes.iter().filter_map(|node| node.layer).max().map_or(0, |last| last + 1)
    }

    /// Runs the passes that hold for every step, and gives the weights that a device must store.
    pub fn optimize(&mut self, disabled: &[Optimization]) -> Vec<Stack> {
        let mut stacks = Vec::new();
        for graph in [&mut self.trunk].into_iter().chain(&mut self.draft_head) {
            optimize(graph, disabled, &mut stacks);
        }
        stacks
    }
}

impl Graph {
    /// Lets go of the files behind the weights that a device stores. Tables that stay in their file keep it.
    pub fn release_files(&self) {
        for node in &self.nodes {
            let matrices = match &node.op {
                Op::Embed(op) => op.rows.matrices(),
                Op::Matmul(op) => op.parts.iter().flat_map(|part| part.rows.matrices()).collect(),
                _ => continue,
            };
            matrices.into_iter().for_each(Matrix::release_files);
        }
    }
}
