//! Brings an encoder's graphs onto a device, or tells what that would take.

use std::sync::Arc;

use super::{Encoder, LoadedGraph, MAX_ENCODED, new_runner};
use crate::{
    Backend, MemoryEstimate, Progress, Result, Stage,
    backend::{self, Device, Effort, SliceSize},
    engine::{
        Options, Report,
        estimate::{roomiest_preferences, weight_bytes},
        fallback::{PassedOver, first_that_works},
        open, tuning_request, upload_weights,
    },
    error::ensure,
    plan::{Graph, PAGE, Plan, Wanted, optimize},
    weights::Stack,
};

/// Graphs that have been optimised together, and the weights that a device stores for them.
struct Optimized {
    graphs: Vec<Arc<Graph>>,
    stacks: Vec<Stack>,
}

impl Encoder {
    /// Chooses a device as [`Engine::load`](crate::engine::Engine::load) does, but never splits the graphs.
    pub async fn load(graphs: Vec<Graph>, options: &Options, progress: &Report<'_>) -> Result<Self> {
        let optimized = Optimized::new(graphs, options)?;
        let attempt = |backend| optimized.load_onto(backend, options, progress);
        let (device, passed_over) = first_that_works(options.asked_backend(), attempt).await?;
        let mut graphs = Vec::new();
        for graph in optimized.graphs {
            graph.release_files();
            graphs.push(Arc::new(LoadedGraph { graph, device: device.clone(), runner: None.into() }));
        }
        Ok(Self { passed_over, graphs, device, turns: Arc::default() })
    }

    /// Reserves what a load would, and reads no weights. Gives the device that had room.
    pub async fn find_device(graphs: Vec<Graph>, options: &Options) -> Result<(Arc<dyn Device>, PassedOver)> {
        let optimized = Optimized::new(graphs, options)?;
        first_that_works(options.asked_backend(), |backend| optimized.open(backend, options)).await
    }

    /// Its `session` is what the longest sequence of each graph takes, and its `context` is that of the first graph.
    pub fn estimate(graphs: Vec<Graph>, options: &Options) -> Result<MemoryEstimate> {
        let Optimized { graphs, stacks } = Optimized::new(graphs, options)?;
        let mut session = 0;
        for graph in &graphs {
            session += working_bytes(graph, graph.context)?;
        }
        let context = graphs.first().map_or(0, |graph| graph.context);
        Ok(MemoryEstimate { weights: weight_bytes(&stacks, options.asked_backend()), session, context })
    }
}

impl Optimized {
    fn new(mut graphs: Vec<Graph>, options: &Options) -> Result<Self> {
        let mut stacks = Vec::new();
        for graph in &mut graphs {
            ensure!(graph.recurrent.is_empty(), Unsupported, "an encoder cannot have recurrent layers");
            graph.is_encoder = true;
            graph.context = graph.context.min(MAX_ENCODED);
            optimize(graph, &options.disabled, &mut stacks);
        }
        Ok(Self { graphs: graphs.into_iter().map(Arc::new).collect(), stacks })
    }

    /// A device that has room for the weights, and for an ordinary step of each graph.
    async fn open(&self, backend: Backend, options: &Options) -> Result<Arc<dyn Device>> {
        let device = open(backend, options, &self.stacks).await?;
        let mut bytes = 0;
        for graph in &self.graphs {
            bytes += working_bytes(graph, 1)?;
        }
        device.check_room(bytes).await?;
        Ok(device)
    }

    /// Whatever else can fail comes before the long upload.
    async fn load_onto(&self, backend: Backend, options: &Options, progress: &Report<'_>) -> Result<Arc<dyn Device>> {
        let mut device = self.open(backend, options).await?;
        if options.tunes() {
            let graphs = self.graphs.iter().map(|graph| &**graph).collect();
            device = backend::tune(device, &tuning_request(graphs, options, Effort::Load)).await?.0;
        }
        if options.precompiles_for(backend) {
            let report = |done| progress(Progress { stage: Stage::Compile, done, total: self.graphs.len() as u64 });
            report(0)?;
            for (graph, done) in self.graphs.iter().zip(1..) {
                new_runner(&device, graph).await?.prepare(Wanted::EVERYTHING, 1).await?;
                report(done)?;
            }
        }
        upload_weights(&*device, &self.stacks, options, progress).await?;
        Ok(device)
    }
}

/// The activations and caches of a sequence of so many columns, or of a full step of short ones if that is more.
fn working_bytes(graph: &Graph, columns: usize) -> Result<u64> {
    let size = SliceSize::WIDEST;
    let arena_bytes = Plan::new(graph, size.shape(roomiest_preferences(), Wanted::EVERYTHING))?.arena_bytes;
    let entries = columns.max(size.sequences * PAGE);
    let entry_bytes: usize = graph.caches.iter().map(|cache| cache.entry_bytes()).sum();
    Ok(arena_bytes as u64 * columns.div_ceil(size.columns) as u64 + entry_bytes as u64 * entries as u64)
}
