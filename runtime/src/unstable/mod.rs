//! What this project's own front ends need. It is no part of the public API, and may
//! change at any time.

pub mod json;
mod needs;
pub mod openai;
mod probe;
mod slots;
mod summary;
pub mod web;

pub use needs::{Needs, Placed, needs};
pub use probe::Probe;
pub use slots::{Slots, Update, reserving};
pub use summary::{Summary, TensorSummary, inspect};

use crate::{ModelBuilder, Result, api::Need, api::read_tokenizer, checkpoint::Reading, engine::Engine};
pub use crate::{
    api::Generation,
    backend::{Dispatch, KernelSource, Timing, Tuned},
};

/// Needs no weights, and takes any architecture.
pub async fn tokenize(model: &ModelBuilder, text: &str, add_special: bool) -> Result<Vec<u32>> {
    read_tokenizer(&model.files(Need::Tokenizer).await?).await?.encode(text, add_special)
}

/// Checks and times every variant of the kernels that a model needs on its GPU, and keeps the winners for later loads.
pub async fn tune(model: &ModelBuilder) -> Result<Tuned> {
    let network = model.network(&model.files(Need::Weights).await?, Reading::ToRun).await?;
    Engine::tune(network, &model.options).await
}

/// Renders a chat template with the variables in a JSON object.
pub fn render_template(source: &str, variables: &serde_json::Value) -> Result<String> {
    crate::text::render_template(source, variables)
}
