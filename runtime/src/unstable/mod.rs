//! The internals that the command line needs, mostly for `plan`, `bench` and `tune`. They are no part of the public API,
//! and may change at any time.

mod probe;

pub use probe::Probe;

pub use crate::backend::{Dispatch, KernelSource, Timing, Tuned};
use crate::{ModelBuilder, Result, api::Need, checkpoint::Reading, engine::Engine};

/// Checks and times every variant of the kernels that a model needs on its GPU, and keeps the winners for later loads.
pub async fn tune(builder: &ModelBuilder) -> Result<Tuned> {
    let network = builder.network(&builder.files(Need::Weights).await?, Reading::ToRun).await?;
    Engine::tune(network, &builder.options).await
}

/// What a step of an embedder or a reranker runs, or `None` for a model that generates.
#[cfg(feature = "encoders")]
pub async fn encoder_plan(builder: &ModelBuilder) -> Result<Option<Vec<Dispatch>>> {
    builder.encoder_plan().await
}
