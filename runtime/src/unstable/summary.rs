//! What a model's headers say.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    ModelBuilder, Result,
    api::Need,
    checkpoint::{Checkpoint, Files, Mixer, Reading, Type},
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
    let checkpoint = Checkpoint::read(&files, Reading::ToMeasure).await?;
    let mtp_head = checkpoint.has_mtp_head();
    let Checkpoint { config, mut tensors, rotations } = checkpoint;
    let mut summary = Summary {
        format: if matches!(files, Files::Gguf { .. }) { "GGUF" } else { "safetensors" },
        layers: config.mixers.len(),
        recurrent_layers: config.mixers.iter().filter(|&&mixer| mixer == Mixer::Delta).count(),
        architecture: config.name,
        width: config.width,
        feed_forward_width: config.experts.map_or(config.ffn_width, |experts| experts.width),
        heads: config.heads,
        kv_heads: config.kv_heads,
        head_width: config.head_width,
        experts: config.experts.map_or(0, |experts| experts.count),
        vocabulary: tensors.table("token_embd.weight")?.rows,
        context: config.context,
        mtp_head,
        rotated: rotations.is_some(),
        parameters: 0,
        bytes_by_type: BTreeMap::new(),
        tensors: Vec::new(),
    };
    for tensor in files.tensors().await? {
        let kind = match &tensor.kind {
            Type::Weights(format) => format!("{format:?}"),
            Type::Integers => "I64".into(),
            Type::Other(name) => name.clone(),
        };
        summary.parameters = summary.parameters.saturating_add(tensor.count().unwrap_or(0));
        *summary.bytes_by_type.entry(kind.clone()).or_default() += tensor.room;
        summary.tensors.push(TensorSummary { name: tensor.name, kind, shape: tensor.shape });
    }
    Ok(summary)
}
