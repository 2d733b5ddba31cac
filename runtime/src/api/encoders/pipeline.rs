//! Takes texts through a loaded embedder or reranker, a bounded number at a time.

use std::{borrow::Borrow, sync::Arc};

use super::framing::Framing;
use crate::{
    Cancel, Error, ErrorKind, Result,
    backend::NamedRows,
    cancel::CancelOnDrop,
    engine::{Encoder, Encoding},
    error::{bail, ensure},
    families::{EncoderShape, PLACES, POOLED, RESULT},
    plan::HIDDEN,
    text::Framed,
    wait::unblock,
};

/// A chunk of texts is copied and tokenized at once. It fills many steps, so that its last, partial one costs little.
const CHUNK_TEXTS: usize = 1024;
const CHUNK_BYTES: usize = 1 << 20;

/// The indices of the graphs.
pub(super) const TRUNK: usize = 0;
const HEAD: usize = 1;

pub(super) struct Pipeline {
    pub encoder: Encoder,
    pub shape: EncoderShape,
    pub framing: Framing,
}

/// How the texts of one call are treated.
pub(super) struct Job<Frame> {
    /// Gives the tokens of a text.
    pub frame: Frame,
    /// How many of its first tokens are not pooled.
    pub skipped: usize,
    pub cancels: Vec<Cancel>,
}

/// What the model has made of one text.
pub(super) struct Encoded {
    pub values: Vec<f32>,
    pub tokens: usize,
    pub dropped_tokens: usize,
}

impl Pipeline {
    /// Gives what `finish` makes of each of `texts`, in their order. The work does not block the caller's executor.
    pub async fn encode<Text, Frame, Finished>(
        self: &Arc<Self>,
        texts: &[impl AsRef<Text>],
        mut job: Job<Frame>,
        finish: impl Fn(Encoded) -> Finished,
    ) -> Result<Vec<Finished>>
    where
        Text: ToOwned<Owned: Send + 'static> + ?Sized + 'static,
        Frame: Fn(&Framing, &Text) -> Result<Framed> + Send + Sync + 'static,
    {
        let abandoned = CancelOnDrop(Cancel::new());
        job.cancels.push(abandoned.0.clone());
        let job = Arc::new(job);
        let mut finished = Vec::with_capacity(texts.len());
        while finished.len() < texts.len() {
            let first = finished.len();
            let chunk = first_chunk(&texts[first..]);
            let pipeline = self.clone();
            let job = job.clone();
            let work = async move {
                let framed = pipeline.frame_chunk(chunk, first, &job)?;
                pipeline.run(&framed, first, job.skipped, &job.cancels).await
            };
            let encoded = unblock(work).await?;
            finished.extend(encoded.into_iter().map(&finish));
        }
        Ok(finished)
    }

    /// `first` is the index of the chunk's first text in the call.
    fn frame_chunk<Text: ToOwned + ?Sized>(
        &self,
        chunk: Vec<Text::Owned>,
        first: usize,
        job: &Job<impl Fn(&Framing, &Text) -> Result<Framed>>,
    ) -> Result<Vec<Framed>> {
        let mut all = Vec::new();
        for (text, index) in chunk.into_iter().zip(first..) {
            let framed = (job.frame)(&self.framing, text.borrow()).and_then(|framed| self.checked(framed));
            all.push(framed.map_err(|error| about_text(index, error))?);
        }
        Ok(all)
    }

    fn checked(&self, mut framed: Framed) -> Result<Framed> {
        let vocabulary = self.shape.vocabulary;
        if let Some(token) = framed.tokens.iter().find(|&&token| token as usize >= vocabulary) {
            bail!(InvalidInput, "token {token} is outside the vocabulary of {vocabulary}");
        }
        while framed.tokens.pop_if(|last| Some(*last) == self.shape.ignored_ending).is_some() {}
        ensure!(!framed.tokens.is_empty(), InvalidInput, "it is empty, and the model adds no token to it");
        Ok(framed)
    }

    async fn run(&self, texts: &[Framed], first: usize, skipped: usize, cancels: &[Cancel]) -> Result<Vec<Encoded>> {
        let EncoderShape { pooling, width, has_head, .. } = &self.shape;
        // The last token counts even if the text is nothing but its prompt.
        let skipped_of = |text: &Framed| skipped.min(text.tokens.len() - 1);
        let mut results = Vec::new();
        let sequences = (0..texts.len()).map(|index| self.sequence(&texts[index], skipped_of(&texts[index])));
        let pool = |index, rows: NamedRows| {
            results.push(pooling.apply(rows.floats(HIDDEN), *width, skipped_of(&texts[index])));
        };
        let outcome = self.encoder.run(TRUNK, sequences, &[HIDDEN], cancels, pool).await;
        outcome.map_err(|error| about_result(first + results.len(), error))?;

        if *has_head {
            let column = |pooled| Encoding { length: 1, inputs: NamedRows::of(POOLED, pooled), ..Encoding::default() };
            let columns = std::mem::take(&mut results).into_iter().map(column);
            let keep = |_, rows: NamedRows| results.push(rows.floats(RESULT).to_vec());
            let outcome = self.encoder.run(HEAD, columns, &[RESULT], cancels, keep).await;
            outcome.map_err(|error| about_result(first + results.len(), error))?;
        }
        let describe =
            |(values, text): (_, &Framed)| Encoded { values, tokens: text.tokens.len(), dropped_tokens: text.dropped };
        Ok(results.into_iter().zip(texts).map(describe).collect())
    }

    fn sequence(&self, text: &Framed, skipped: usize) -> Encoding {
        let mut sequence = Encoding::of_tokens(text.tokens.clone());
        sequence.is_causal = self.shape.is_causal;
        sequence.picked = self.shape.pooling.picked(sequence.length, skipped);
        if let Some(places) = &self.shape.places {
            sequence.inputs = NamedRows::of(PLACES, places.rows(&text.tokens, text.second_segment));
        }
        sequence
    }
}

fn about_text(index: usize, error: Error) -> Error {
    error.within(format_args!("the text at index {index}"))
}

/// `next` is the first text without a result. The encoder stops there if that result is not finite.
fn about_result(next: usize, error: Error) -> Error {
    if error.kind() == ErrorKind::InvalidModel { about_text(next, error) } else { error }
}

/// Copies of the first texts, which other threads can then take.
fn first_chunk<Text: ToOwned + ?Sized>(texts: &[impl AsRef<Text>]) -> Vec<Text::Owned> {
    let mut chunk = Vec::new();
    let mut bytes = 0;
    for text in texts.iter().take(CHUNK_TEXTS) {
        chunk.push(text.as_ref().to_owned());
        bytes += size_of_val(text.as_ref());
        if bytes >= CHUNK_BYTES {
            break;
        }
    }
    chunk
}
