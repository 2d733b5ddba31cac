//! The public handle of a model that turns texts into vectors.

use std::{fmt, sync::Arc};

use super::{
    framing::Framing,
    pipeline::{Encoded, Job, Pipeline},
};
use crate::{Backend, Cancel, Error, Result, Tokenizer, error::ensure};

/// The least length that a vector is divided by, as in PyTorch, so that one of zeros stays so.
const SHORTEST_LENGTH: f64 = 1e-12;

/// A loaded embedding model. Clones are cheap, and share the weights across threads.
///
/// ```
/// # const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/encoders/bert/hf");
/// use tokmill::{EmbedOptions, Model, Wait};
///
/// // A file, a folder, or a hub name such as "sentence-transformers/all-MiniLM-L6-v2".
/// let embedder = Model::builder(MODEL).load_embedder().wait()?;
/// let found = embedder.embed(&["The lamp is lit.", "Fog rolls in."], &EmbedOptions::new()).wait()?;
/// let similarity: f32 = found[0].vector.iter().zip(&found[1].vector).map(|(a, b)| a * b).sum();
/// assert!(similarity < 1.0);
/// # Ok::<_, tokmill::Error>(())
/// ```
#[derive(Clone)]
pub struct Embedder {
    pub(super) pipeline: Arc<Pipeline>,
}

/// How texts are embedded.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EmbedOptions {
    prompt_name: Option<String>,
    dimensions: Option<usize>,
    cancels: Vec<Cancel>,
}

/// The vector of one text.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Embedding {
    /// It is pooled and normalised as the model's files say.
    pub vector: Vec<f32>,
    /// The tokens that the model has read, with those of the prompt and the special ones.
    pub tokens: usize,
    /// The tokens that were cut, because the text was over the [limit](Embedder::max_tokens).
    ///
    /// For a text of more than 256 KiB, which need not be read to its end, this is an estimate.
    pub dropped_tokens: usize,
}

impl EmbedOptions {
    /// The model's default prompt if it has one, and all its dimensions.
    pub fn new() -> Self {
        Self::default()
    }

    /// Puts one of the model's [prompts](Embedder::prompt_names) before each text, such as `query`.
    pub fn prompt_name(mut self, name: impl Into<String>) -> Self {
        self.prompt_name = Some(name.into());
        self
    }

    /// Keeps the first so many elements of each vector, and scales those to length 1.
    pub fn dimensions(mut self, dimensions: usize) -> Self {
        self.dimensions = Some(dimensions);
        self
    }

    /// Ends the call with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled) when `cancel` is signalled. Dropping
    /// its future ends it too.
    pub fn cancel_on(mut self, cancel: &Cancel) -> Self {
        self.cancels.push(cancel.clone());
        self
    }
}

impl Embedder {
    /// The vector of each text, in their order. A text's vector does not depend on the other texts.
    pub async fn embed(&self, texts: &[impl AsRef<str>], options: &EmbedOptions) -> Result<Vec<Embedding>> {
        let Pipeline { framing, shape, .. } = &*self.pipeline;
        self.check(options)?;
        let prompt = framing.prompt(options.prompt_name.as_deref())?;
        let skipped = match &prompt {
            Some(prompt) if !shape.pooling.includes_prompt => framing.prompt_length(prompt)?,
            _ => 0,
        };
        let frame = move |framing: &Framing, text: &str| framing.text(prompt.as_deref(), text);
        let job = Job { frame, skipped, cancels: options.cancels.clone() };
        self.pipeline.encode::<str, _, _>(texts, job, |encoded| self.finish(encoded, options)).await
    }

    /// As [`Self::embed`], for texts that the model's own [tokenizer](Self::tokenizer) has encoded.
    ///
    /// Each gets the special tokens that it lacks, and no prompt.
    pub async fn embed_tokens(&self, texts: &[impl AsRef<[u32]>], options: &EmbedOptions) -> Result<Vec<Embedding>> {
        self.check(options)?;
        ensure!(options.prompt_name.is_none(), InvalidInput, "a named prompt cannot be put before token ids");
        let job = Job { frame: Framing::tokens, skipped: 0, cancels: options.cancels.clone() };
        self.pipeline.encode::<[u32], _, _>(texts, job, |encoded| self.finish(encoded, options)).await
    }

    /// The length of a vector, unless [fewer dimensions](EmbedOptions::dimensions) are asked for.
    pub fn dimensions(&self) -> usize {
        let Pipeline { framing, shape, .. } = &*self.pipeline;
        framing.settings.kept_dimensions.map_or(shape.dimensions, |kept| kept.min(shape.dimensions))
    }

    /// The most tokens of a text that the model reads, with those of the prompt and the special ones.
    pub fn max_tokens(&self) -> usize {
        self.pipeline.framing.limit
    }

    /// The names of the prompts in the model's files, sorted. A GGUF file has none.
    pub fn prompt_names(&self) -> Vec<&str> {
        self.pipeline.framing.settings.prompts.keys().map(String::as_str).collect()
    }

    /// The model's tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.pipeline.framing.tokenizer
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

    fn check(&self, options: &EmbedOptions) -> Result<()> {
        let most = self.dimensions();
        let asked = options.dimensions.unwrap_or(most);
        ensure!((1..=most).contains(&asked), InvalidInput, "dimensions must be from 1 to {most}, not {asked}");
        Ok(())
    }

    fn finish(&self, encoded: Encoded, options: &EmbedOptions) -> Embedding {
        let Encoded { values: mut vector, tokens, dropped_tokens } = encoded;
        if let Some(dimensions) = options.dimensions {
            vector.truncate(dimensions);
        }
        if options.dimensions.is_some() || self.pipeline.shape.normalizes {
            normalize(&mut vector);
        }
        // sentence-transformers does not normalise again after the cut that a model's own files ask for.
        vector.truncate(self.dimensions());
        vector.shrink_to_fit();
        Embedding { vector, tokens, dropped_tokens }
    }
}

fn normalize(vector: &mut [f32]) {
    let squares: f64 = vector.iter().map(|&value| f64::from(value).powi(2)).sum();
    let scale = squares.sqrt().max(SHORTEST_LENGTH).recip();
    for value in vector {
        *value = (f64::from(*value) * scale) as f32;
    }
}

impl fmt::Debug for Embedder {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Embedder").field("device", &self.device()).finish_non_exhaustive()
    }
}
