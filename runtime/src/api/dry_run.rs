//! Whether a model will run here, found from its headers and its tokenizer.

use super::{Language, ModelBuilder, Need};
use crate::{
    Backend, Error, Result,
    backend::bytes_on_cpu,
    checkpoint::{Files, Reading},
    engine::{Engine, context_before_upload, state_bytes},
    error::ensure,
    plan::Network,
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
    /// What the CPU would run, if the model would be split between it and that back end.
    #[cfg(not(target_family = "wasm"))]
    pub split: Option<crate::Split>,
    /// The bytes that the weights take on a device.
    pub weight_bytes: u64,
    /// The bytes of one session's KV cache and recurrent state, once its context is full.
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
        let run = |builder: Self| async move {
            let files = builder.files(Need::Headers).await?;
            #[cfg(feature = "encoders")]
            if let Some(task) = crate::Task::of_encoder(&files).await? {
                return builder.try_encoder(&files, task).await;
            }
            builder.try_devices(files).await
        };
        self.clone().run_unblocked(run).await
    }

    /// Finds what a load would refuse in the files themselves. The graphs that it gives must not run.
    pub(super) async fn check_files(&self, files: &Files) -> Result<Network> {
        let network = self.network(files, Reading::ToMeasure).await?;
        if self.loads_tokenizer {
            require_tokenizer_file(files)?;
            Language::read(files, self.chat_template.as_deref()).await?;
        }
        Ok(network)
    }

    pub(super) async fn try_devices(&self, files: Files) -> Result<DryRun> {
        let mut network = self.check_files(&files).await?;
        drop(files);

        let stacks = network.optimize(&self.options.disabled);
        let (device, passed_over) = match Engine::find_device(&network, &stacks, &self.options).await {
            Ok((device, passed_over)) => (Ok(device), passed_over),
            Err(error) => (Err(error), Vec::new()),
        };
        let context = match &device {
            Ok(device) => context_before_upload(&**device, &network, &stacks, &self.options)?,
            Err(_) => network.trunk.context,
        };
        let weight_bytes = match &device {
            Ok(device) if device.capabilities().backend == Backend::Cpu => bytes_on_cpu(&stacks),
            _ => stacks.iter().map(Stack::bytes).sum(),
        };
        #[cfg(not(target_family = "wasm"))]
        let split = device.as_ref().ok().and_then(|device| Some(device.as_split()?.split));
        #[cfg(not(target_family = "wasm"))]
        let weight_bytes = split.map_or(weight_bytes, |split| split.gpu_weight_bytes + split.cpu_weight_bytes);
        Ok(DryRun {
            #[cfg(not(target_family = "wasm"))]
            split,
            backend: device.map(|device| device.capabilities().backend),
            passed_over,
            weight_bytes,
            state_bytes: state_bytes(&network, context),
            context,
        })
    }
}

/// A model with a tokenizer in another format, or none, is unsupported. That differs from a model that is not found.
fn require_tokenizer_file(files: &Files) -> Result<()> {
    let Files::Safetensors { folder, .. } = files else { return Ok(()) };
    let has_tokenizer = folder.list()?.iter().any(|name| name == "tokenizer.json");
    ensure!(has_tokenizer, Unsupported, "{} has no tokenizer.json", folder.name());
    Ok(())
}
