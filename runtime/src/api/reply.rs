//! A reply as it is generated.

use std::fmt;

use super::{Event, Finish, Generation, Logprob, Session, Usage};
use crate::{Message, Result, scheduler::Scheduler};

/// A reply, generated as it is read. Dropping it stops it, and dropping one of its futures loses nothing.
#[must_use = "nothing is generated until the reply is read"]
pub struct Reply<'a> {
    session: &'a mut Session,
    generation: Generation,
    /// What has been read.
    message: Message,
    logprobs: Vec<Logprob>,
    history: Option<&'a mut Vec<Message>>,
}

impl<'a> Reply<'a> {
    pub(crate) fn new(generation: Generation, session: &'a mut Session) -> Self {
        Self { session, generation, message: Message::assistant(""), logprobs: Vec::new(), history: None }
    }

    pub(super) fn joining(mut self, history: &'a mut Vec<Message>) -> Self {
        self.history = Some(history);
        self
    }

    /// The next piece of the answer, which is never empty and is whole UTF-8, or `None` at the end.
    ///
    /// Reasoning and tool calls are passed over, and kept in [`Self::message`].
    pub async fn next(&mut self) -> Result<Option<String>> {
        loop {
            match self.next_event().await? {
                Some(Event::Text(piece)) => return Ok(Some(piece)),
                Some(_) => {}
                None => return Ok(None),
            }
        }
    }

    /// The next part of any kind, or `None` at the end.
    pub async fn next_event(&mut self) -> Result<Option<Event>> {
        while self.finish().is_none() {
            if let Some(event) = self.step().await? {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    /// Generates the rest, and gives the whole answer.
    pub async fn text(&mut self) -> Result<String> {
        while self.next_event().await?.is_some() {}
        Ok(self.message.content.clone())
    }

    /// The answer, the reasoning and the tool calls that have been read.
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// The tokens that have been read, without the end token, if their log-probabilities were asked for.
    pub fn logprobs(&self) -> &[Logprob] {
        &self.logprobs
    }

    /// Why the reply ended, once all of it has been read.
    pub fn finish(&self) -> Option<Finish> {
        self.generation.finish.filter(|_| self.generation.events.is_empty())
    }

    /// What the reply has cost so far.
    pub fn usage(&self) -> Usage {
        self.generation.usage
    }

    /// Takes one event of an unfinished reply, or runs at most one step towards it.
    pub(crate) async fn step(&mut self) -> Result<Option<Event>> {
        let (generation, batch) = (&mut self.generation, &mut self.session.batch);
        if generation.events.is_empty() && !generation.read(batch.get().await?, 0)? {
            // A failure stays with the sequence, and comes with the next read.
            let advance = |mut batch: Scheduler| async move {
                _ = batch.advance().await;
                batch
            };
            generation.read(batch.lend(advance).await?, 0)?;
        }
        Ok(generation.events.pop_front().inspect(|event| event.clone().add_to(&mut self.message, &mut self.logprobs)))
    }
}

impl Drop for Reply<'_> {
    fn drop(&mut self) {
        if let Some(history) = &mut self.history {
            history.push(self.message.clone());
        }
    }
}

impl fmt::Debug for Reply<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Reply")
            .field("message", &self.message)
            .field("finish", &self.finish())
            .finish_non_exhaustive()
    }
}
