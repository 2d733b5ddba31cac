//! A conversation that keeps its own history.

use super::{GenerateOptions, Model, Reply, Session};
use crate::{Message, Result};

/// A conversation. A new turn costs only its new tokens.
#[derive(Debug)]
pub struct Chat {
    session: Session,
    messages: Vec<Message>,
}

impl Chat {
    pub(super) fn new(session: Session) -> Self {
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
        let mut history = self.messages.iter().cloned().chain(messages).collect();
        let form = self.session.model.language()?.reply_form();
        let reply = self.session.respond_trimming(&mut history, options)?;
        self.messages = history;
        let continued = self.messages.pop_if(|_| options.continues_final_message);
        let continued = continued.map(|start| start.with_open_thought_apart(form));
        Ok(reply.joining(&mut self.messages, continued))
    }
}

/// Dropping turns brings the prompt down to its room over this.
const TRIM_DIVISOR: usize = 2;
/// At most the context over this is kept free for a reply.
const REPLY_DIVISOR: usize = 4;

/// The messages that are left when enough of the oldest turns have gone to make room for a reply.
///
/// The system messages at the start and the last turn always stay, even if they do not fit.
pub(super) fn drop_oldest_turns(
    model: &Model,
    messages: &[Message],
    options: &GenerateOptions,
) -> Result<Vec<Message>> {
    let prompt_length =
        |messages: &[Message]| model.fit_chat(messages, options)?.prompt().map(|prompt| prompt.tokens.len());
    let room = room_for_prompt(model.context(), options);
    let mut kept = messages.to_vec();
    if prompt_length(&kept)? <= room {
        return Ok(kept);
    }
    // Dropping a turn costs a prefill of all the rest, so it makes room for many more turns at once.
    let target = room / TRIM_DIVISOR;
    let first = first_turn(&kept);
    while let Some(second) = next_turn(&kept, first) {
        kept.drain(first..second);
        if prompt_length(&kept)? <= target {
            break;
        }
    }
    Ok(kept)
}

/// The reply gets its `max_tokens`, but no more than a quarter of the context. The prompt may have the rest.
fn room_for_prompt(context: usize, options: &GenerateOptions) -> usize {
    let for_reply = options.max_tokens.unwrap_or(usize::MAX).min(context / REPLY_DIVISOR);
    context - for_reply
}

/// The index of the first message after the system messages at the start.
fn first_turn(messages: &[Message]) -> usize {
    messages.iter().take_while(|message| message.role() == "system").count()
}

/// Where the turn after the one at `start` begins. A turn runs up to the next user's message, so a call keeps its
/// result.
fn next_turn(messages: &[Message], start: usize) -> Option<usize> {
    (start + 1..messages.len()).find(|&index| messages[index].role() == "user")
}
