//! Whether a model will run here, from its headers alone.

use crate::{
    Backend, Error, KvCache, Model, ModelBuilder, Result,
    chat::Language,
    checkpoint::{Files, Reading},
    engine::Engine,
    error::ensure,
    plan::Graph,
    session::MOST_BANKS,
    weights::{Format, Stack},
};

/// What a model takes on a device.
#[derive(Debug)]
pub struct Needs {
    /// Bytes of weights.
    pub weights: u64,
    /// Bytes of a session's KV cache and recurrent state.
    pub state: u64,
    /// The tokens that those have room for.
    pub context: usize,
    /// Where there was room for both, or why there was none.
    pub placed: Result<Placed>,
}

/// The back end that a model gets.
#[derive(Debug)]
#[allow(missing_docs, reason = "the names say it all")]
pub struct Placed {
    pub backend: Backend,
    pub passed_over: Vec<(Backend, Error)>,
}

impl Placed {
    /// Where a loaded model runs.
    pub fn of(model: &Model) -> Self {
        Self { backend: model.backend(), passed_over: model.engine.passed_over.clone() }
    }
}

/// Fails if the model runs nowhere. No API tells how much memory a GPU has left, so it is reserved and let go again.
pub async fn needs(model: &ModelBuilder) -> Result<Needs> {
    let files = model.files(true).await?;
    let mut network = model.network(&files, Reading::ToMeasure).await?;
    // Only GGUF has its tokenizer in the header.
    match &files {
        Files::Gguf { .. } => drop(Language::read(&files).await?),
        Files::Safetensors { folder, .. } => {
            let has_tokenizer = folder.list()?.iter().any(|name| name == "tokenizer.json");
            ensure!(has_tokenizer, Unsupported, "{} has no tokenizer.json", folder.name());
        }
    }
    drop(files);
    let stacks = Engine::optimize(&mut network, &model.options.disabled);
    let placed = Engine::try_out(&network, &stacks, &model.options).await;
    Ok(Needs {
        weights: stacks.iter().map(Stack::bytes).sum(),
        state: [&network.trunk].into_iter().chain(&network.mtp).map(state_bytes).sum(),
        context: network.trunk.context,
        placed: placed.map(|(device, passed_over)| Placed { backend: device.capabilities().backend, passed_over }),
    })
}

/// Without the padding that each back end adds.
fn state_bytes(graph: &Graph) -> u64 {
    let caches = graph.caches.iter().map(|cache| {
        let format = match cache.kind {
            KvCache::F16 => Format::F16,
            KvCache::Q8_0 => Format::Q8_0,
            KvCache::Q4_0 => Format::Q4_0,
        };
        format.bytes(cache.heads * cache.padded_width()) as u64 * (graph.context / cache.block) as u64
    });
    caches.chain(graph.states.iter().map(|&elements| 4 * elements as u64 * MOST_BANKS as u64)).sum()
}
