//! A conversation that keeps its own history.

use super::{GenerateOptions, Reply, Session};
use crate::{Message, Result};

/// A conversation. A new turn costs only its new tokens.
#[derive(Debug)]
pub struct Chat {
    session: Session,
    messages: Vec<Message>,
}

impl Chat {
    pub(crate) fn new(session: Session) -> Self {
        Self { session, messages: Vec::new() }
    }

    /// Sets the system message.
    #[must_use]
    pub fn with_system(mut self, text: impl Into<String>) -> Self {
        self.messages.splice(..self.first_turn(), [Message::system(text)]);
        self
    }

    /// The history that the next turn builds on.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// Forgets all but the system message.
    pub fn clear(&mut self) {
        self.messages.truncate(self.first_turn());
    }

    /// Adds a user's message and starts the reply, which joins the history, as far as it got, when it is dropped.
    ///
    /// If the context is nearly full, the oldest turns are dropped, with a warning. On an error nothing changes.
    pub fn send(&mut self, text: impl Into<String>, options: &GenerateOptions) -> Result<Reply<'_>> {
        let (context, first) = (self.session.model.context(), self.first_turn());
        let room = context - options.max_tokens.unwrap_or(usize::MAX).min(context / 4);
        let mut messages = [&self.messages[..], &[Message::user(text)]].concat();
        let mut prompt = self.session.encode(&messages, true)?;
        // Dropping a turn costs a prefill of all the rest, so it makes room for many more.
        let target = if prompt.len() > room { room / 2 } else { room };
        while prompt.len() > target && messages.len() > first + 2 {
            messages.drain(first..first + 2);
            prompt = self.session.encode(&messages, true)?;
        }
        let request = self.session.chat_request(&messages, prompt, options)?;
        let dropped = self.messages.len() + 1 - messages.len();
        if dropped > 0 {
            log::warn!("the context of {context} tokens is full, so the oldest {dropped} messages were dropped");
        }
        self.messages = messages;
        Ok(Reply::new(&mut self.session, request, options, false).joining(&mut self.messages))
    }

    fn first_turn(&self) -> usize {
        self.messages.iter().take_while(|message| message.role() == "system").count()
    }
}
