//! A conversation that keeps its own history.

use super::{GenerateOptions, Reply, Session};
use crate::{Message, Result, text::count_opening_instructions};

/// A conversation. A new turn costs only its new tokens.
#[derive(Debug)]
pub struct Chat {
    pub(super) session: Session,
    pub(super) messages: Vec<Message>,
}

impl Chat {
    pub(super) fn new(session: Session) -> Self {
        Self { session, messages: Vec::new() }
    }

    /// Sets the system message.
    #[must_use]
    pub fn with_system(mut self, text: impl Into<String>) -> Self {
        self.messages.splice(..count_opening_instructions(&self.messages), [Message::system(text)]);
        self
    }

    /// Replaces the whole history, with its system message.
    #[must_use]
    pub fn with_messages(mut self, messages: impl IntoIterator<Item = Message>) -> Self {
        self.messages = messages.into_iter().collect();
        self
    }

    /// The history that the next turn builds on.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// Forgets all but the system message.
    pub fn clear(&mut self) {
        self.messages.truncate(count_opening_instructions(&self.messages));
    }

    /// Adds a user's message and starts the reply, which joins the history, as far as it got, when it is dropped.
    ///
    /// If the history leaves no room for a reply, its oldest turns are dropped, as [`Session::respond_trimming`] says.
    /// On an error nothing changes.
    pub fn send(&mut self, text: impl Into<String>, options: &GenerateOptions) -> Result<Reply<'_>> {
        self.send_messages([Message::user(text)], options)
    }

    /// As [`Self::send`], with any messages: the results of tool calls, or a history to start from.
    pub fn send_messages(
        &mut self,
        messages: impl IntoIterator<Item = Message>,
        options: &GenerateOptions,
    ) -> Result<Reply<'_>> {
        let mut history = self.messages.iter().cloned().chain(messages).collect();
        let form = self.session.model.language()?.reply_form();
        let reply = self.session.respond_trimming(&mut history, options)?;
        self.messages = history;
        let continued = self.messages.pop_if(|_| options.continues_final_message);
        let continued = continued.map(|start| start.with_open_thought_apart(form));
        Ok(reply.joining(&mut self.messages, continued))
    }
}
