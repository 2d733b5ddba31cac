//! What the command line's diagnostic commands and the npm package need. It is no part of the public API, and may
//! change at any time.

mod needs;
mod probe;
mod summary;
pub mod web;

pub use needs::{Needs, Placed, needs};
pub use probe::Probe;
pub use summary::{Summary, TensorSummary, inspect};

pub use crate::backend::Dispatch;
use crate::{ModelBuilder, Result, chat::read_tokenizer};

/// Needs no weights, and takes any architecture.
pub async fn tokenize(model: &ModelBuilder, text: &str, add_special: bool) -> Result<Vec<u32>> {
    read_tokenizer(&model.files(false).await?).await?.encode(text, add_special)
}

/// Renders a chat template with the variables in a JSON object.
pub fn render_template(source: &str, variables: &serde_json::Value) -> Result<String> {
    crate::text::render_template(source, variables)
}
