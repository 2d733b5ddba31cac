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
        self.messages.splice(..first_turn(&self.messages), [Message::system(text)]);
        self
    }

    /// The history that the next turn builds on.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// Forgets all but the system message.
    pub fn clear(&mut self) {
        self.messages.truncate(first_turn(&self.messages));
    }

    /// Adds a user's message and starts the reply, which joins the history, as far as it got, when it is dropped.
    ///
    /// If the context is nearly full, the oldest turns are dropped, with a warning. On an error nothing changes.
    pub fn send(&mut self, text: impl Into<String>, options: &GenerateOptions) -> Result<Reply<'_>> {
        let mut messages = [&self.messages[..], &[Message::user(text)]].concat();
        let reply = self.session.converse(&mut messages, options)?;
        self.messages = messages;
        Ok(reply.joining(&mut self.messages))
    }
}

impl Session {
    /// Answers `messages`, from which it drops the oldest turns if the context is nearly full.
    pub(crate) fn converse(&mut self, messages: &mut Vec<Message>, options: &GenerateOptions) -> Result<Reply<'_>> {
        let (context, first, given) = (self.model.context(), first_turn(messages), messages.len());
        let room = context - options.max_tokens.unwrap_or(usize::MAX).min(context / 4);
        let mut prompt = self.encode(messages, true)?;
        // Dropping a turn costs a prefill of all the rest, so it makes room for many more.
        let target = if prompt.len() > room { room / 2 } else { room };
        while prompt.len() > target && messages.len() > first + 2 {
            messages.drain(first..first + 2);
            prompt = self.encode(messages, true)?;
        }
        let (request, dropped) = (self.chat_request(messages, prompt, options)?, given - messages.len());
        if dropped > 0 {
            log::warn!("the context of {context} tokens is full, so the oldest {dropped} messages were dropped");
        }
        Ok(Reply::new(self, request, options, false))
    }
}

fn first_turn(messages: &[Message]) -> usize {
    messages.iter().take_while(|message| message.role() == "system").count()
}
