//! The parts that model families share, and the builder that turns them into a graph.
//!
//! A block is a struct of explicit settings, whose `apply` adds its ops to the graph. It knows neither which family it
//! serves nor which format the weights came in.

mod attention;
mod builder;
mod convolution;
mod delta;
mod feed_forward;
mod mamba;
mod norm;
mod projection;
mod rope;
pub(crate) mod vocabulary;

pub(crate) use attention::{Attention, Indexer, KeysAndValues};
pub(crate) use builder::{Builder, Settings};
pub(crate) use convolution::{Convolution, ShortConvolution};
pub(crate) use delta::GatedDeltaNet;
#[cfg(feature = "encoders")]
pub(crate) use feed_forward::UngatedMlp;
pub(crate) use feed_forward::{Experts, FeedForward, Mlp, Router, SharedExpert};
pub(crate) use mamba::Mamba2;
#[cfg(feature = "encoders")]
pub(crate) use norm::LayerNorm;
pub(crate) use norm::RmsNorm;
pub(crate) use projection::MatrixRole;
pub(crate) use rope::{Axes, Ramp, Rope, Scaling, Sections};
pub(crate) use vocabulary::{Embedding, Head};
