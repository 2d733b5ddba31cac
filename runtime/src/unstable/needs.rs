//! Whether a model will run here, from its headers alone.

use crate::{
    Backend, Error, Model, ModelBuilder, Result,
    api::Language,
    api::Need,
    checkpoint::{Files, Reading},
    engine::{Engine, state_bytes},
    error::ensure,
    weights::Stack,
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

/// Fails if the model runs nowhere. WebGPU does not tell how much memory is left, so it is reserved and let go again.
pub async fn needs(model: &ModelBuilder) -> Result<Needs> {
    let files = model.files(Need::Headers).await?;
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
    let stacks = network.optimize(&model.options.disabled);
    let placed = Engine::try_out(&network, &stacks, &model.options).await;
    Ok(Needs {
        weights: stacks.iter().map(Stack::bytes).sum(),
        state: state_bytes(&network),
        context: network.trunk.context,
        placed: placed.map(|(device, passed_over)| Placed { backend: device.capabilities().backend, passed_over }),
    })
}
