//! Whether a model will run here, found from its headers alone.

use super::{Language, ModelBuilder, Need};
use crate::{
    Backend, Error, Result,
    checkpoint::{Files, Reading},
    engine::{Engine, state_bytes},
    error::ensure,
    weights::Stack,
};

/// What a [dry run](ModelBuilder::dry_run) of a load has found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DryRun {
    /// The back end that has room for the model, or the error with which a load would fail for want of one.
    pub backend: Result<Backend>,
    /// If a back end was found, those that [`Backend::Auto`] tried before it, each with the reason why it was not
    /// taken.
    pub passed_over: Vec<(Backend, Error)>,
    /// The bytes that the weights take on a device.
    pub weight_bytes: u64,
    /// The bytes of one session's KV cache and recurrent state.
    pub state_bytes: u64,
    /// The tokens that a session has room for.
    pub context: usize,
}

impl ModelBuilder {
    /// Finds the back end that a load would take, before any weights are read or downloaded.
    ///
    /// Not every device tells how much memory is left, so the memory is reserved and then let go. It fails if the files
    /// cannot be read or the model is not supported. A lack of room is reported in [`DryRun::backend`].
    pub async fn dry_run(&self) -> Result<DryRun> {
        self.clone().run_unblocked(try_devices).await
    }
}

async fn try_devices(builder: ModelBuilder) -> Result<DryRun> {
    let files = builder.files(Need::Headers).await?;
    let mut network = builder.network(&files, Reading::ToMeasure).await?;
    if builder.loads_tokenizer {
        check_tokenizer(&files).await?;
    }
    drop(files);

    let stacks = network.optimize(&builder.options.disabled);
    let mut passed_over = Vec::new();
    let backend = match Engine::find_device(&network, &stacks, &builder.options).await {
        Ok((device, tried_first)) => {
            passed_over = tried_first;
            Ok(device.capabilities().backend)
        }
        Err(error) => Err(error),
    };
    Ok(DryRun {
        backend,
        passed_over,
        weight_bytes: stacks.iter().map(Stack::bytes).sum(),
        state_bytes: state_bytes(&network),
        context: network.trunk.context,
    })
}

/// Only GGUF has its tokenizer in the header. Of a folder's, only the presence is checked.
async fn check_tokenizer(files: &Files) -> Result<()> {
    match files {
        Files::Gguf { .. } => {
            Language::read(files).await?;
        }
        Files::Safetensors { folder, .. } => {
            let has_tokenizer = folder.list()?.iter().any(|name| name == "tokenizer.json");
            ensure!(has_tokenizer, Unsupported, "{} has no tokenizer.json", folder.name());
        }
    }
    Ok(())
}
