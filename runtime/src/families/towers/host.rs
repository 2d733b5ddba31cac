//! The language model that a tower feeds.

use serde_json::Value;

use super::{Kind, Tower, qwen};
use crate::{
    Result,
    checkpoint::Files,
    error::{bail, ensure},
    image::processor::Tiles,
    metadata::Metadata,
};

/// What a language model asks of a tower.
#[derive(Clone, Copy)]
pub(crate) struct Host {
    pub(super) kind: Kind,
    width: usize,
    deepstack_layers: usize,
}

impl Host {
    /// Fails for a model that no known tower can feed.
    pub fn of(model: &Files) -> Result<Self> {
        let host = match model {
            Files::Gguf { metadata, .. } => Self::from_gguf(metadata)?,
            Files::Safetensors { config, .. } => Self::from_config(config)?,
        };
        let Some(host) = host else {
            bail!(InvalidInput, "images are supported for SmolVLM, Qwen3.5, Bonsai 2 and Qwen3-VL")
        };
        Ok(host)
    }

    fn from_gguf(file: &Metadata) -> Result<Option<Self>> {
        let architecture: &str = file.require("general.architecture")?;
        let tokens = file.values.get("tokenizer.ggml.tokens").and_then(Value::as_array);
        // The tokens for images were added last.
        let has_token = |wanted: &str| tokens.is_some_and(|tokens| tokens.iter().rev().any(|token| token == wanted));
        let kind = match architecture {
            "qwen35" | "qwen35moe" | "qwen3vl" | "qwen3vlmoe" => Kind::Qwen,
            "llama" if has_token(Tiles::BORDER) => Kind::SmolVlm,
            _ => return Ok(None),
        };
        let placeholder = kind.placeholder();
        ensure!(has_token(placeholder), InvalidInput, "its vocabulary has no token {placeholder}");
        let width = file.require(&format!("{architecture}.embedding_length"))?;
        let deepstack_layers = file.get(&format!("{architecture}.n_deepstack_layers"))?.unwrap_or(0);
        Ok(Some(Self { kind, width, deepstack_layers }))
    }

    fn from_config(config: &Metadata) -> Result<Option<Self>> {
        let (kind, deepstack_layers) = match config.require("model_type")? {
            "qwen3_5" | "qwen3_5_moe" | "qwen3_vl" | "qwen3_vl_moe" => (Kind::Qwen, qwen::deepstack(config)?.len()),
            "idefics3" | "smolvlm" => (Kind::SmolVlm, 0),
            _ => return Ok(None),
        };
        let width = config.nested("text_config")?.unwrap_or_default().require("hidden_size")?;
        Ok(Some(Self { kind, width, deepstack_layers }))
    }

    pub(super) fn check(&self, tower: &Tower) -> Result<()> {
        let Self { kind, width, deepstack_layers } = *self;
        let mismatch = if tower.kind != kind {
            "it is for another family of models".into()
        } else if tower.row_width != width {
            format!("its rows have {} elements, and the model's {width}", tower.row_width)
        } else if tower.deepstack.len() != deepstack_layers {
            format!("it feeds {} DeepStack layers, and the model has {deepstack_layers}", tower.deepstack.len())
        } else {
            return Ok(());
        };
        bail!(InvalidInput, "this vision tower is not for this model: {mismatch}")
    }
}
