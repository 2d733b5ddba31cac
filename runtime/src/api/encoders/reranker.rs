//! The public handle of a model that scores documents against a query.

use std::{fmt, sync::Arc};

use super::{
    framing::Framing,
    pipeline::{Encoded, Job, Pipeline},
};
use crate::{Backend, Cancel, Error, Result, wait::unblock};

/// A loaded reranker. Clones are cheap, and share the weights across threads.
///
/// ```
/// # const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/encoders/bert-reranker/hf");
/// use tokmill::{Model, RerankOptions, Wait};
///
/// // A file, a folder, or a hub name such as "cross-encoder/ms-marco-MiniLM-L6-v2".
/// let reranker = Model::builder(MODEL).load_reranker().wait()?;
/// let documents = ["She lights the lamp at dusk.", "The gulls wake her."];
/// let found = reranker.score("When is the lamp lit?", &documents, &RerankOptions::new()).wait()?;
/// let best = (0..found.len()).max_by(|&a, &b| found[a].logit.total_cmp(&found[b].logit));
/// # Ok::<_, tokmill::Error>(())
/// ```
#[derive(Clone)]
pub struct Reranker {
    pub(super) pipeline: Arc<Pipeline>,
}

/// How documents are scored.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RerankOptions {
    instruction: Option<String>,
    cancels: Vec<Cancel>,
}

/// How well one document answers a query.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Relevance {
    /// The model's raw score. Higher is better.
    pub logit: f32,
    /// The sigmoid of that, from 0 to 1.
    pub score: f32,
    /// The tokens that the model has read, with those of the query and the special ones.
    pub tokens: usize,
    /// The tokens that were cut, because the pair was over the [limit](Reranker::max_tokens).
    ///
    /// For a text of more than 256 KiB, which need not be read to its end, this is an estimate.
    pub dropped_tokens: usize,
}

impl RerankOptions {
    /// The model's default instruction, if it has one.
    pub fn new() -> Self {
        Self::default()
    }

    /// Says what makes a document relevant. Qwen3-Reranker's prompt has a place for it, and a cross-encoder gets it
    /// directly before the query.
    pub fn instruction(mut self, instruction: impl Into<String>) -> Self {
        self.instruction = Some(instruction.into());
        self
    }

    /// Ends the call with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled) when `cancel` is signalled. Dropping
    /// its future ends it too.
    pub fn cancel_on(mut self, cancel: &Cancel) -> Self {
        self.cancels.push(cancel.clone());
        self
    }
}

impl Reranker {
    /// The relevance of each document, in their order. It does not depend on the other documents.
    pub async fn score(
        &self,
        query: &str,
        documents: &[impl AsRef<str>],
        options: &RerankOptions,
    ) -> Result<Vec<Relevance>> {
        let pipeline = self.pipeline.clone();
        let instruction = options.instruction.clone().or(pipeline.framing.prompt(None)?);
        let query = query.to_owned();
        let query = unblock(async move { pipeline.framing.query(instruction.as_deref(), &query) }).await?;

        let frame = move |framing: &Framing, document: &str| framing.pair(&query, document);
        let job = Job { frame, skipped: 0, cancels: options.cancels.clone() };
        self.pipeline.encode::<str, _, _>(documents, job, relevance).await
    }

    /// The most tokens of a query and a document together that the model reads, with the special ones.
    pub fn max_tokens(&self) -> usize {
        self.pipeline.framing.limit
    }

    /// The back end that runs the model. It is never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        self.pipeline.encoder.capabilities().backend
    }

    /// A description of the device that runs the model.
    pub fn device(&self) -> &str {
        &self.pipeline.encoder.capabilities().name
    }

    /// The back ends that [`Backend::Auto`] tried before this one, each with the reason why it was not taken.
    pub fn passed_over(&self) -> &[(Backend, Error)] {
        &self.pipeline.encoder.passed_over
    }
}

fn relevance(Encoded { values, tokens, dropped_tokens }: Encoded) -> Relevance {
    let logit = values[0];
    Relevance { logit, score: (1.0 + (-logit).exp()).recip(), tokens, dropped_tokens }
}

impl fmt::Debug for Reranker {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Reranker").field("device", &self.device()).finish_non_exhaustive()
    }
}
