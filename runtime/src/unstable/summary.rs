//! What a model's headers say.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    ModelBuilder, Result,
    api::Need,
    checkpoint::Files,
    families::{Blueprint, Description},
};

/// What a model's headers say.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it all")]
pub struct Summary {
    pub format: &'static str,
    pub architecture: String,
    pub layers: usize,
    pub recurrent_layers: usize,
    pub width: usize,
    pub feed_forward_width: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_width: usize,
    pub experts: usize,
    pub vocabulary: usize,
    pub context: usize,
    pub mtp_head: bool,
    pub rotated: bool,
    pub parameters: u64,
    pub bytes_by_type: BTreeMap<String, u64>,
    pub tensors: Vec<TensorSummary>,
}

/// One stored tensor.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it all")]
pub struct TensorSummary {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub shape: Vec<u64>,
}

/// Reads no weights.
pub async fn inspect(model: &ModelBuilder) -> Result<Summary> {
    let files = model.files(Need::Headers).await?;
    let Description { architecture, outline, vocabulary, has_mtp_head, is_rotated } =
        Blueprint::read(&files, None).await?.describe()?;
    let mut summary = Summary {
        format: if matches!(files, Files::Gguf { .. }) { "GGUF" } else { "safetensors" },
        architecture: architecture.to_owned(),
        layers: outline.layers,
        recurrent_layers: outline.recurrent_layers,
        width: outline.width,
        feed_forward_width: outline.feed_forward_width,
        heads: outline.heads,
        kv_heads: outline.kv_heads,
        head_width: outline.head_width,
        experts: outline.experts,
        vocabulary,
        context: outline.context,
        mtp_head: has_mtp_head,
        rotated: is_rotated,
        parameters: 0,
        bytes_by_type: BTreeMap::new(),
        tensors: Vec::new(),
    };
    for tensor in files.tensors().await? {
        let kind = tensor.kind.to_string();
        summary.parameters = summary.parameters.saturating_add(tensor.count().unwrap_or(0));
        *summary.bytes_by_type.entry(kind.clone()).or_default() += tensor.room;
        summary.tensors.push(TensorSummary { name: tensor.name, kind, shape: tensor.shape });
    }
    Ok(summary)
}
