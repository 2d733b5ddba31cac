//! The pool that holds all of an engine's sequence state, and lends slots of it.

use std::sync::Arc;

use crate::{
    Result,
    backend::{Device, Piece, Runner},
    plan::{Graph, PAGE},
};

pub(crate) struct StatePool {
    device: Arc<dyn Device>,
    /// A sequence has state for each of these.
    graphs: Vec<Arc<Graph>>,
}

impl StatePool {
    pub fn new(device: Arc<dyn Device>, graphs: Vec<Arc<Graph>>) -> Arc<Self> {
        Arc::new(Self { device, graphs })
    }

    /// For each graph, a runner with a whole context for each slot, and so many copies of its recurrent state.
    pub async fn lease(&self, slots: usize, banks_per_slot: usize) -> Result<Vec<Runner>> {
        let mut runners = Vec::new();
        for graph in &self.graphs {
            let runner = Runner::with_own_state(&self.device, graph.clone(), slots, slots * banks_per_slot).await?;
            for piece in Piece::PAGES {
                runner.store.grow(piece, slots * graph.context.div_ceil(PAGE)).await?;
            }
            runners.push(runner);
        }
        Ok(runners)
    }
}
