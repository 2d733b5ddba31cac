//! The models that turn a whole text into a vector or a score: embedders and rerankers.
//!
//! Each is a trunk, which gives a row for each token, a pooling of those rows, and a head of small layers after that.
//! A reranker is such a model whose head ends in one number.

mod bert;
mod blueprint;
mod decoders;
mod head;
mod modules;
mod places;
mod pooling;
mod registry;
mod task;

pub(crate) use blueprint::{EncoderBlueprint, EncoderShape};
pub(crate) use head::{POOLED, RESULT};
pub(crate) use modules::read_modules;
pub(crate) use places::{PLACES, Places};
pub(crate) use pooling::Pooling;
pub(crate) use registry::{EMBEDDING_GEMMA, QWEN3};
pub use task::Task;

use super::shared::Outline;
use crate::{Result, blocks::Builder, plan::Value};

/// The stems of a classifier's two matrices. The first is followed by tanh, and a decoder has only the second.
const CLASSIFIER_HIDDEN: &str = "cls";
const CLASSIFIER_OUTPUT: &str = "cls.output";

/// The layers of an embedder or a reranker, whichever format their settings came from.
trait Trunk: Send + Sync {
    fn outline(&self) -> Outline;

    /// Whether a token attends only to itself and those before it.
    fn is_causal(&self) -> bool;

    /// Gives the final hidden state of each column.
    fn build(&self, model: &mut Builder) -> Result<Value>;

    /// `None` if it has no table of positions, and so takes a text of any length.
    fn numbering(&self) -> Option<places::Numbering> {
        None
    }
}
