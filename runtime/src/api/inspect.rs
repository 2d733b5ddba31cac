//! What a model's headers say.

use super::{ModelBuilder, Need};
use crate::{
    MemoryEstimate, Result,
    checkpoint::Files,
    families::{Blueprint, Description},
};

/// A description of a model, from [`ModelBuilder::inspect`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModelInfo {
    /// `"GGUF"` or `"safetensors"`.
    pub format: &'static str,
    /// The architecture's name, as the files spell it.
    pub architecture: String,
    /// The number of layers, without an MTP head.
    pub layers: usize,
    /// How many of the layers keep a recurrent state in the place of a KV cache.
    pub recurrent_layers: usize,
    /// The width of the hidden state.
    pub width: usize,
    /// The inner width of a feed-forward block, or of one expert.
    pub feed_forward_width: usize,
    /// The number of query heads.
    pub heads: usize,
    /// The number of key and value heads.
    pub kv_heads: usize,
    /// The width of one attention head.
    pub head_width: usize,
    /// The number of experts in a layer, or 0 for a dense model.
    pub experts: usize,
    /// The number of token ids.
    pub vocabulary: usize,
    /// The context that the model was trained for, in tokens.
    pub context: usize,
    /// Whether the files hold a multi-token prediction head, which [`Draft::Mtp`](crate::Draft::Mtp) needs.
    pub mtp_head: bool,
    /// Whether the weights are stored under a Hadamard rotation.
    pub rotated: bool,
    /// The number of values in all tensors.
    pub parameters: u64,
    /// Every tensor in the files.
    pub tensors: Vec<TensorInfo>,
    /// The memory that the model takes with the builder's settings, or the error with which a load would refuse it.
    ///
    /// Whether a device here has that much is for [`ModelBuilder::dry_run`] to say.
    pub memory: Result<MemoryEstimate>,
}

/// One tensor as a file stores it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TensorInfo {
    /// Its name in the file.
    pub name: String,
    /// The name of its type, such as `F16` or `Q4_K`.
    pub kind: String,
    /// Its dimensions.
    pub shape: Vec<u64>,
    /// The room that it takes in the file.
    pub bytes: u64,
}

impl ModelBuilder {
    /// Describes the model, and says whether it will load. It reads no weights, on the hub either.
    ///
    /// It fails for a model that cannot even be described, such as one of an unknown architecture.
    pub async fn inspect(&self) -> Result<ModelInfo> {
        self.clone().run_unblocked(describe).await
    }
}

async fn describe(builder: ModelBuilder) -> Result<ModelInfo> {
    let files = builder.files(Need::Headers).await?;
    let (description, memory) = describe_and_measure(&builder, &files).await?;
    let Description { architecture, outline, vocabulary, has_mtp_head, is_rotated } = description;
    let mut info = ModelInfo {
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
        tensors: Vec::new(),
        memory,
    };
    for tensor in files.tensors().await? {
        let kind = tensor.kind.to_string();
        info.parameters = info.parameters.saturating_add(tensor.parameters());
        info.tensors.push(TensorInfo { name: tensor.name, kind, shape: tensor.shape, bytes: tensor.room });
    }
    Ok(info)
}

async fn describe_and_measure(builder: &ModelBuilder, files: &Files) -> Result<(Description, Result<MemoryEstimate>)> {
    #[cfg(feature = "encoders")]
    if let Some(task) = crate::Task::of_encoder(files).await? {
        let description = crate::families::EncoderBlueprint::read(files, task).await?.describe()?;
        return Ok((description, builder.estimate_encoder(files, task).await));
    }
    let description = Blueprint::read(files, None).await?.describe()?;
    Ok((description, builder.check_files(files).await.and_then(|network| builder.memory_of(network))))
}
