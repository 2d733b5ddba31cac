//! Llama and Mistral, and with them SmolLM2 and SmolVLM. Families that differ only in their settings use this graph too.

use serde_json::json;

use super::{
    mixtral,
    registry::Name,
    shared::{Architecture, Config, Decoder, Gguf, Outline, names},
};
use crate::{
    Result,
    blocks::{Attention, Builder, FeedForward, Rope, vocabulary},
    plan::{Function, Pairing, Value},
};

pub(super) const NAMES: &[Name] = &[
    Name::Gguf("llama", from_gguf),
    Name::ModelType("llama", llama_from_config),
    Name::ModelType("mistral", mistral_from_config),
    // transformers gives this name to a Mistral model that lists its layer types.
    Name::Alias { name: "ministral", of: "mistral" },
    Name::Wrapper { name: "mistral3", default_text_type: "mistral" },
    Name::Wrapper { name: "idefics3", default_text_type: "llama" },
    Name::Wrapper { name: "smolvlm", default_text_type: "llama" },
];

#[derive(Clone)]
pub(super) struct Llama {
    pub decoder: Decoder,
    /// The attention of each layer.
    pub attention: Vec<Attention>,
    /// The feed-forward block of each layer.
    pub feed_forward: Vec<FeedForward>,
    /// How many of the first layers have rows of an image added to their output.
    pub deepstack_layers: usize,
}

impl Llama {
    pub fn new(decoder: Decoder, attention: Vec<Attention>, feed_forward: FeedForward) -> Self {
        Self { decoder, attention, feed_forward: vec![feed_forward; decoder.layers], deepstack_layers: 0 }
    }

    /// The RoPE of each layer that has one.
    pub fn ropes(&mut self) -> impl Iterator<Item = &mut Rope> {
        self.attention.iter_mut().filter_map(|attention| attention.rope.as_mut())
    }
}

impl Architecture for Llama {
    fn outline(&self) -> Outline {
        self.decoder.outline(&self.attention[0], &self.feed_forward[self.decoder.layers - 1])
    }

    fn build(&self, model: &mut Builder) -> Result<()> {
        let x = self.layers(model)?;
        self.decoder.norm_and_head(model, x)
    }
}

impl Llama {
    /// The residual stream after the last layer.
    pub fn layers(&self, model: &mut Builder) -> Result<Value> {
        let norm = self.decoder.norm;
        let x = self.decoder.embedding().apply_or_take_image(model)?;
        let layers = self.attention.iter().zip(&self.feed_forward);
        model.layers(layers, x, |model, (attention, feed_forward), x| {
            let normed = norm.apply(model, "attn_norm", x)?;
            let update = attention.apply(model, normed)?;
            let x = model.graph.residual(x + update);

            let normed = norm.apply(model, "ffn_norm", x)?;
            let update = feed_forward.apply(model, normed)?;
            let x = model.graph.residual(x + update);
            Ok(vocabulary::add_deepstack(model, self.deepstack_layers, x))
        })
    }
}

fn from_gguf(file: &mut Gguf) -> Result<Box<dyn Architecture>> {
    Ok(Box::new(read_gguf(file)?))
}

pub(super) fn read_gguf(file: &mut Gguf) -> Result<Llama> {
    let decoder = file.decoder()?;
    // The converter reorders the rows of Q and K, so that RoPE's pairs are neighbours.
    let attention = file.attention(&decoder, Pairing::Adjacent)?;
    let attention = file.with_windows(attention, decoder.layers)?;
    let feed_forward = if file.has_experts()? {
        FeedForward::Mixture(mixtral::experts_from_gguf(file)?)
    } else {
        FeedForward::Dense(file.mlp(Function::Silu)?)
    };
    Ok(Llama::new(decoder, attention, feed_forward))
}

fn llama_from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    config.set_defaults(&json!({ "max_position_embeddings": 2048, "num_attention_heads": 32 }));
    let window = config.window_if_enabled()?;
    Ok(Box::new(read_config(config, window)?))
}

fn mistral_from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    config.set_defaults(&json!({ "max_position_embeddings": 131072, "sliding_window": 4096 }));
    let window = config.window()?;
    Ok(Box::new(read_config(config, window)?))
}

pub(super) fn read_config(config: &mut Config, window: Option<usize>) -> Result<Llama> {
    config.tensors.set_naming(names::dense())?;
    let decoder = config.decoder()?;
    let attention = config.with_windows(&decoder, window, vec![true; decoder.layers])?;
    let feed_forward = FeedForward::Dense(config.mlp("intermediate_size")?);
    Ok(Llama::new(decoder, attention, feed_forward))
}
