//! Sets up the batch in which `serve` and `run --batch` generate their replies.

use std::path::Path;

use anyhow::{Context, Result};
use tokmill::{Backend, Batch, Model};

pub const DEFAULT_PARALLEL_ON_GPU: u16 = 4;
const DEFAULT_PARALLEL_ON_CPU: u16 = 8;

/// How many replies run at once without `--parallel`.
pub fn default_parallel(backend: Backend) -> u16 {
    if backend == Backend::Cpu { DEFAULT_PARALLEL_ON_CPU } else { DEFAULT_PARALLEL_ON_GPU }
}

/// A batch whose replies can all start from the state in `prompt_cache`.
pub async fn open(model: &Model, slots: usize, prompt_cache: Option<&Path>) -> Result<Batch> {
    if let Some(path) = prompt_cache {
        // The state outlives its session.
        model.session().await?.restore(path).await?;
    }
    let batch = model.batch(slots).await;
    batch.with_context(|| format!("cannot hold {slots} replies at once; lower --parallel or --context"))
}
