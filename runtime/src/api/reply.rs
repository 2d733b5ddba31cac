//! A reply as it is generated.

use std::fmt;

use super::{Event, Finish, Generation, Logprob, Session, Usage};
use crate::{Message, Result, scheduler::Scheduler};

/// A reply, generated as it is read. Dropping it stops it, and dropping one of its futures loses nothing.
#[must_use = "nothing is generated until the reply is read"]
pub struct Reply<'a> {
    session: &'a mut Session,
    generation: Generation,
    /// The part of the reply that has been read.
    message: Message,
    logprobs: Vec<Logprob>,
    /// A chat's history, which the message joins when the reply is dropped.
    history: Option<&'a mut Vec<Message>>,
    /// The message that this reply continues. The two join the history as one.
    continued: Option<Message>,
    dropped_messages: usize,
}

impl<'a> Reply<'a> {
    pub(super) fn new(generation: Generation, session: &'a mut Session) -> Self {
        Self {
            session,
            generation,
            message: Message::assistant(""),
            logprobs: Vec::new(),
            history: None,
            continued: None,
            dropped_messages: 0,
        }
    }

    pub(super) fn after_dropping(mut self, messages: usize) -> Self {
        self.dropped_messages = messages;
        self
    }

    pub(super) fn joining(mut self, history: &'a mut Vec<Message>, continued: Option<Message>) -> Self {
        self.continued = continued;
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
        Ok(self.message.content().to_owned())
    }

    /// The answer, the reasoning and the tool calls that have been read.
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// The reply's tokens that have been read, if their log-probabilities were asked for.
    ///
    /// The end token is among them only if the [prompt is scored](crate::GenerateOptions::prompt_logprobs) too.
    pub fn logprobs(&self) -> &[Logprob] {
        &self.logprobs
    }

    /// Why the reply ended, once all of it has been read.
    pub fn finish(&self) -> Option<Finish> {
        if self.generation.events.is_empty() { self.generation.finish } else { None }
    }

    /// How many of the oldest messages were [dropped](Session::respond_trimming) to make room for this reply.
    pub fn dropped_messages(&self) -> usize {
        self.dropped_messages
    }

    /// What the reply has cost so far.
    pub fn usage(&self) -> Usage {
        self.generation.usage
    }

    /// How many of the [prompt's tokens](Usage::prompt) were cached or have been computed, as of the last
    /// [step](Self::step). That is all of them from the first generated token on.
    pub fn prompt_tokens_read(&self) -> usize {
        self.generation.prompt_tokens_read
    }

    /// Gives the next event if one is ready, and otherwise runs at most one step of the model towards it.
    ///
    /// It lets a caller with one thread do other work between steps, during a long prompt too. `None` means only that
    /// there is no event yet: the reply is over when [`Self::finish`] says so.
    pub async fn step(&mut self) -> Result<Option<Event>> {
        if self.generation.events.is_empty() && self.generation.finish.is_none() {
            self.read_token().await?;
        }
        let Some(event) = self.generation.events.pop_front() else { return Ok(None) };
        self.record(&event);
        Ok(Some(event))
    }

    /// Reads a token that the scheduler already has, or else runs a step and tries once more.
    async fn read_token(&mut self) -> Result<()> {
        let scheduler = self.session.scheduler.get().await?;
        let made_progress = self.generation.read(scheduler, 0)?;
        if !made_progress {
            let scheduler = self.session.scheduler.lend(advance).await?;
            self.generation.read(scheduler, 0)?;
        }
        Ok(())
    }

    fn record(&mut self, event: &Event) {
        match event {
            Event::Text(piece) => self.message.push_text(piece),
            Event::Reasoning(piece) => self.message.reasoning += piece,
            Event::ToolCall(call) => self.message.tool_calls.push(call.clone()),
            Event::ToolCallPiece(_) => {}
            Event::Logprob(logprob) => self.logprobs.push(logprob.clone()),
            Event::StopString(_) | Event::PromptLogprob(_) => {}
        }
    }
}

async fn advance(mut scheduler: Scheduler) -> Scheduler {
    // A failure also stays with the sequence, and comes with the next read.
    _ = scheduler.advance().await;
    scheduler
}

impl Drop for Reply<'_> {
    fn drop(&mut self) {
        self.session.stop();
        if let Some(history) = &mut self.history {
            history.push(match self.continued.take() {
                Some(start) => start.continued_by(&self.message),
                None => self.message.clone(),
            });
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
