//! A reply as it is generated.

use std::fmt;

use super::{Cancel, GenerateOptions, Session};
use crate::{
    Message, Result,
    session::{Counts, Request},
    text::TextStream,
};

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model ended it, or a stop string did.
    Stop,
    /// It reached its most tokens, or filled the context.
    Length,
    /// It was cancelled.
    Cancelled,
    /// [`Reply::next`] gave an error.
    Failed,
}

/// What a reply has cost so far, in tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The whole prompt.
    pub prompt: usize,
    /// The part of the prompt that was already in the session's cache.
    pub cached: usize,
    /// The reply, with its end token.
    pub generated: usize,
    /// Drafts that were verified.
    pub drafted: usize,
    /// Drafts that proved right.
    pub accepted: usize,
}

/// A reply, generated as it is read. Dropping it stops it.
#[must_use = "nothing is generated until the reply is read"]
pub struct Reply<'a> {
    session: &'a mut Session,
    request: Request,
    begun: bool,
    generated: usize,
    stream: TextStream,
    cancel: Cancel,
    finish: Option<Finish>,
    text: String,
    history: Option<&'a mut Vec<Message>>,
}

impl<'a> Reply<'a> {
    pub(super) fn new(session: &'a mut Session, request: Request, options: &GenerateOptions, continues: bool) -> Self {
        let (stream, cancel) = (TextStream::new(&options.stops, continues), options.cancel.clone());
        Self {
            session,
            request,
            begun: false,
            generated: 0,
            stream,
            cancel,
            finish: None,
            text: String::new(),
            history: None,
        }
    }

    pub(super) fn joining(mut self, history: &'a mut Vec<Message>) -> Self {
        self.history = Some(history);
        self
    }

    /// The next piece of text, which is never empty and is whole UTF-8, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<String>> {
        while self.finish.is_none() {
            let piece = self.step().await?;
            if !piece.is_empty() {
                return Ok(Some(piece));
            }
        }
        Ok(None)
    }

    /// Generates the rest, and gives the whole reply.
    pub async fn text(&mut self) -> Result<String> {
        while self.next().await?.is_some() {}
        Ok(self.text.clone())
    }

    /// Why the reply ended, once it has.
    pub fn finish(&self) -> Option<Finish> {
        self.finish
    }

    /// What the reply has cost so far.
    pub fn usage(&self) -> Usage {
        let Counts { reused, drafted, accepted } =
            if self.begun { self.session.sequence.counts } else { Counts::default() };
        Usage { prompt: self.request.prompt.len(), cached: reused, generated: self.generated, drafted, accepted }
    }

    /// Takes one token, or runs one step towards it.
    pub(crate) async fn step(&mut self) -> Result<String> {
        let mut piece = self.advance().await.inspect_err(|_| self.finish = Some(Finish::Failed))?;
        if self.finish.is_some() {
            piece += &self.stream.finish();
        }
        self.text += &piece;
        Ok(piece)
    }

    async fn advance(&mut self) -> Result<String> {
        let (sequence, language) = (&mut self.session.sequence, &self.session.model.language);
        if !self.begun {
            sequence.begin(&self.request).await?;
            self.begun = true;
        }
        match sequence.tokens().get(self.request.prompt.len() + self.generated) {
            _ if self.cancel.is_cancelled() => self.finish = Some(Finish::Cancelled),
            None if sequence.is_full() => self.finish = Some(Finish::Length),
            None => sequence.advance().await?,
            Some(&token) => {
                self.generated += 1;
                let is_end = language.end_tokens.contains(&token);
                let piece = if is_end { String::new() } else { self.stream.push(&language.tokenizer, token) };
                self.finish = (is_end || self.stream.stopped()).then_some(Finish::Stop);
                return Ok(piece);
            }
        }
        Ok(String::new())
    }
}

impl Drop for Reply<'_> {
    fn drop(&mut self) {
        if let Some(history) = &mut self.history {
            history.push(Message::assistant(std::mem::take(&mut self.text)));
        }
    }
}

impl fmt::Debug for Reply<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Reply").field("text", &self.text).field("finish", &self.finish).finish_non_exhaustive()
    }
}
