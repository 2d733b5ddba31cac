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
        self.send_messages([Message::user(text)], options)
    }

    /// As [`Self::send`], with any messages: the results of tool calls, or a history to start from.
    pub fn send_messages(
        &mut self,
        messages: impl IntoIterator<Item = Message>,
        options: &GenerateOptions,
    ) -> Result<Reply<'_>> {
        let mut messages = self.messages.iter().cloned().chain(messages).collect();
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
        let length =
            |messages: &[Message]| self.model.encode(messages, options, true).map(|prompt| prompt.tokens.len());
        if length(messages)? > room {
            // A turn runs up to the next user's message, so that a call keeps its result.
            while let Some(more) = messages.iter().skip(first + 1).position(|message| message.role() == "user") {
                messages.drain(first..=first + more);
                // Dropping a turn costs a prefill of all the rest, so it makes room for many more.
                if length(messages)? <= room / 2 {
                    break;
                }
            }
        }
        let (generation, dropped) = (self.model.prepare_chat(messages, options)?, given - messages.len());
        if dropped > 0 {
            log::warn!("the context of {context} tokens is full, so the oldest {dropped} messages were dropped");
        }
        Ok(Reply::new(generation, self))
    }
}

fn first_turn(messages: &[Message]) -> usize {
    messages.iter().take_while(|message| message.role() == "system").count()
}
