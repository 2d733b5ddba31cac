//! Graphs that take each sequence whole and keep nothing of it, with their weights on a device.

mod load;
mod packing;
mod turns;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) use packing::Encoding;
use packing::{Pack, check_finite, share_out};
use turns::Turns;

use super::fallback::PassedOver;
use crate::{
    Cancel, Result,
    backend::{Capabilities, Device, Dispatch, Lockstep, NamedRows, SliceSize, Step},
    cancel::CancelOnDrop,
    error::ensure,
    plan::{Graph, Wanted},
    wait::unblock,
};

/// The most columns in a sequence.
pub(crate) const MAX_ENCODED: usize = 1 << 16;
/// Between calls, a graph keeps the activations' memory of at most so many columns.
const MAX_KEPT_COLUMNS: usize = 4096;

/// Calls from several threads take turns, a step at a time.
pub(crate) struct Encoder {
    pub passed_over: PassedOver,
    graphs: Vec<Arc<LoadedGraph>>,
    device: Arc<dyn Device>,
    turns: Arc<Turns>,
}

struct LoadedGraph {
    graph: Arc<Graph>,
    device: Arc<dyn Device>,
    /// A step takes it out, or makes a new one, and puts it back if all has gone well.
    runner: Mutex<Option<Lockstep>>,
}

impl Encoder {
    pub fn capabilities(&self) -> &Capabilities {
        self.device.capabilities()
    }

    /// What a step of one of the graphs runs. It may block.
    pub async fn dispatches(&self, graph: usize, wanted: &[&str]) -> Result<Vec<Dispatch>> {
        let graph = &self.graphs[graph].graph;
        Ok(new_runner(&self.device, graph).await?.prepare(graph.wanted(wanted), 1).await?.to_vec())
    }

    /// Takes `sequences` through one of the graphs, and gives `take` the index and the `wanted` outputs of each, in order.
    pub async fn run(
        &self,
        graph: usize,
        sequences: impl Iterator<Item = Encoding> + Send,
        wanted: &[&str],
        cancels: &[Cancel],
        mut take: impl FnMut(usize, NamedRows) + Send,
    ) -> Result<()> {
        let loaded = &self.graphs[graph];
        let size = SliceSize::on(self.capabilities());
        let mut sequences = sequences.peekable();
        let mut index = 0;
        while sequences.peek().is_some() {
            let mut pack = Pack::default();
            while let Some(sequence) = sequences.next_if(|sequence| pack.has_room_for(sequence, size)) {
                sequence.check(&loaded.graph)?;
                pack.add(sequence);
            }
            let outputs = self.run_in_turn(loaded, pack.step, loaded.graph.wanted(wanted), cancels).await?;
            for rows in share_out(&loaded.graph, wanted, &pack.members, &outputs) {
                check_finite(&loaded.graph, &rows)?;
                take(index, rows);
                index += 1;
            }
        }
        // Freeing takes a while, so the lock is let go first.
        let large = loaded.runner().take_if(|runner| runner.reserved_columns > MAX_KEPT_COLUMNS);
        drop(large);
        Ok(())
    }

    async fn run_in_turn(
        &self,
        loaded: &Arc<LoadedGraph>,
        step: Step,
        wanted: Wanted,
        cancels: &[Cancel],
    ) -> Result<NamedRows> {
        let abandoned = CancelOnDrop(Cancel::new());
        let cancels = [cancels, std::slice::from_ref(&abandoned.0)].concat();
        let loaded = loaded.clone();
        let turn = self.turns.wait(|| check(&cancels)).await?;
        unblock(async move {
            let at_each_pause = || {
                // A signal wakes nobody, so those who wait look at their own now.
                turn.wake_others();
                check(&cancels)
            };
            loaded.run(step, wanted, &at_each_pause).await
        })
        .await
    }
}

impl LoadedGraph {
    fn runner(&self) -> MutexGuard<'_, Option<Lockstep>> {
        self.runner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn run(&self, step: Step, wanted: Wanted, check: &(dyn Fn() -> Result<()> + Sync)) -> Result<NamedRows> {
        let kept = self.runner().take();
        let mut runner = match kept {
            Some(runner) => runner,
            None => new_runner(&self.device, &self.graph).await?,
        };
        let outputs = runner.run(step, wanted, check).await?;
        *self.runner() = Some(runner);
        Ok(outputs)
    }
}

fn check(cancels: &[Cancel]) -> Result<()> {
    ensure!(!cancels.iter().any(Cancel::is_cancelled), Cancelled, "the encoding was cancelled");
    Ok(())
}

async fn new_runner(device: &Arc<dyn Device>, graph: &Arc<Graph>) -> Result<Lockstep> {
    Lockstep::new(device, graph.clone(), SliceSize::on(device.capabilities())).await
}
