//! One sequence at a time.

use std::fmt;

use super::{GenerateOptions, Logits, Model, PreparedReply, Prompt, Reply, trim};
use crate::{Message, Result, scheduler::Scheduler, wait::Lendable};

/// Generates one reply at a time. A prompt costs only what it does not share with an earlier prompt and its reply, in
/// any session of the model.
pub struct Session {
    pub(super) model: Model,
    /// A scheduler with one slot.
    pub(super) scheduler: Lendable<Scheduler>,
}

impl Session {
    pub(super) async fn new(model: Model) -> Result<Self> {
        let scheduler = Scheduler::new(model.engine.clone(), model.engine.speculation, 1).await?;
        Ok(Self { model, scheduler: Lendable::new(scheduler) })
    }

    /// Continues `text`, with no chat template. Control tokens that it spells are read as such.
    pub fn complete(&mut self, text: &str, options: &GenerateOptions) -> Result<Reply<'_>> {
        self.start(self.model.prepare(Prompt::Text(text), options)?)
    }

    /// Continues exactly these tokens. No BOS token is added.
    pub fn complete_tokens(&mut self, tokens: &[u32], options: &GenerateOptions) -> Result<Reply<'_>> {
        self.start(self.model.prepare(Prompt::Tokens(tokens), options)?)
    }

    /// Answers a conversation, through the model's chat template.
    pub fn respond(&mut self, messages: &[Message], options: &GenerateOptions) -> Result<Reply<'_>> {
        self.start(self.model.prepare(Prompt::Messages(messages), options)?)
    }

    /// As [`Self::respond`], but if `messages` leave no room for a reply it first drops their oldest turns, as a
    /// [`Chat`](crate::Chat) does. It logs a warning, and [`Reply::dropped_messages`] gives their number.
    ///
    /// The room is the reply's `max_tokens`, or else 8192 tokens, and at most a quarter of the context. With no
    /// `max_tokens`, a chat that is mostly the user's own text keeps less room, and so more of that text. The opening
    /// system messages and the last turn always stay. On an error `messages` does not change.
    pub fn respond_trimming(&mut self, messages: &mut Vec<Message>, options: &GenerateOptions) -> Result<Reply<'_>> {
        let kept = trim::without(messages, trim::messages_to_drop(&self.model, messages, options)?);
        let prepared = self.model.prepare(Prompt::Messages(&kept), options)?;
        let dropped = messages.len() - kept.len();
        if dropped > 0 {
            let context = self.model.context();
            log::warn!("the context of {context} tokens is full, so the oldest {dropped} messages were dropped");
        }
        *messages = kept;
        Ok(self.start(prepared)?.after_dropping(dropped))
    }

    /// Starts a reply that this session's model has [prepared](Model::prepare).
    pub fn start(&mut self, reply: PreparedReply) -> Result<Reply<'_>> {
        let generation = reply.into_generation(&self.model)?;
        Ok(Reply::new(generation, self))
    }

    /// Gives the logits of each of `tokens` in turn. They are all computed anew.
    pub fn logits(&mut self, tokens: &[u32]) -> Result<Logits<'_>> {
        self.model.engine.check(tokens)?;
        Ok(Logits::new(self, tokens.to_vec()))
    }

    /// Lets other sessions have the sequence's pages. If a step is still running, the next reply does that.
    pub(super) fn stop(&mut self) {
        if let Some(scheduler) = self.scheduler.at_hand() {
            scheduler[0].stop();
        }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Session").field("model", &self.model).finish_non_exhaustive()
    }
}
