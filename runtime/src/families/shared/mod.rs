//! What a family gives the loader, and helpers for the keys and tensor names that most families have in common.
//!
//! A helper does nothing until a family calls it, and none of them asks which family that is.

mod config;
mod gguf;
pub(super) mod limits;
pub(super) mod m_rope;
pub(super) mod names;
mod ollama;

pub(super) use config::{Config, RopeKeys};
pub(super) use gguf::Gguf;

use crate::{
    Result,
    blocks::{Attention, Builder, Embedding, FeedForward, Head, RmsNorm, vocabulary},
    plan::Value,
};

/// A model's settings, whichever format they came from, and the graph that they describe.
pub(super) trait Architecture: Send + Sync {
    fn outline(&self) -> Outline;

    fn build(&self, model: &mut Builder) -> Result<()>;

    /// `None` if the family has no such head, or if we do not implement it.
    fn mtp_head(&self) -> Option<&dyn MtpHead> {
        None
    }
}

/// From the hidden state at one position and the token at the next, predicts the token after that.
pub(super) trait MtpHead {
    /// The builder starts in the head's layer, which follows the model's last.
    fn build(&self, model: &mut Builder) -> Result<()>;
}

/// A model's main sizes. Where layers differ, it has those of a typical one.
#[derive(Clone, Copy)]
pub(crate) struct Outline {
    /// The MTP head does not count.
    pub layers: usize,
    pub recurrent_layers: usize,
    pub width: usize,
    /// Of one expert, if there are any.
    pub feed_forward_width: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_width: usize,
    pub experts: usize,
    /// The longest context that the model was trained for.
    pub context: usize,
}

/// The settings that a decoder has apart from those of its layers.
#[derive(Clone, Copy)]
pub(crate) struct Decoder {
    /// At least one. The MTP head does not count.
    pub layers: usize,
    pub width: usize,
    /// The longest context that the model was trained for.
    pub context: usize,
    pub norm: RmsNorm,
    pub head: Head,
}

impl Decoder {
    pub fn embedding(&self) -> Embedding {
        Embedding { width: self.width, scale: 1.0 }
    }

    /// Ends the graph with the last norm, the output matrix and sampling.
    pub fn norm_and_head(&self, model: &mut Builder, x: Value) -> Result<()> {
        let normed = vocabulary::final_norm(model, self.norm, "output_norm", x)?;
        self.head.apply(model, normed)
    }

    /// The outline of a decoder whose typical layer has these blocks.
    pub fn outline(&self, attention: &Attention, feed_forward: &FeedForward) -> Outline {
        let (mlp, experts) = match feed_forward {
            FeedForward::Dense(mlp) => (mlp, 0),
            FeedForward::Mixture(experts) => (&experts.expert, experts.count),
        };
        Outline {
            layers: self.layers,
            recurrent_layers: 0,
            width: self.width,
            feed_forward_width: mlp.width,
            heads: attention.heads,
            kv_heads: attention.kv_heads,
            head_width: attention.head_width,
            experts,
            context: self.context,
        }
    }
}

/// A flag for each layer, which is set in all but the last of each `interval` layers.
pub(super) fn all_but_every(interval: usize, layers: usize) -> Vec<bool> {
    (1..=layers).map(|number| !number.is_multiple_of(interval)).collect()
}

/// For each layer, `flagged` if its flag is set and `other` if not.
pub(super) fn by_layer<T: Copy>(flags: &[bool], flagged: T, other: T) -> Vec<T> {
    flags.iter().map(|&flag| if flag { flagged } else { other }).collect()
}
