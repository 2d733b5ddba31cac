//! A chat as plain data. The window shows it, the model is given it, and the storage writes it, so the three agree.

use serde::{Deserialize, Serialize};
use tokmill::Message;

use super::{Picture, storage::ChatId};

/// A turn is the user's message and the model's reply.
pub(super) const MESSAGES_PER_TURN: usize = 2;

#[derive(Clone, Debug, PartialEq)]
pub struct Chat {
    pub id: ChatId,
    pub turns: Vec<Turn>,
    /// The message that is being written.
    pub draft: UserMessage,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Turn {
    pub message: UserMessage,
    pub reply: Reply,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct UserMessage {
    pub text: String,
    pub pictures: Vec<Picture>,
}

/// The names of the fields are those of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub content: String,
    pub reasoning: String,
    /// The hub name or path of the model that wrote it.
    pub model: String,
    /// The size of that model's context, in tokens.
    pub context: usize,
    /// How many of the chat's first turns the model did not see, because they did not fit in its context.
    pub dropped_turns: usize,
    /// Whether pictures were left out, because the model takes none or their files cannot be read.
    pub dropped_pictures: bool,
    pub tokens: usize,
    /// The rate counts from the reply's first event, so it leaves out the time spent on the prompt.
    pub tokens_per_second: Option<f64>,
    /// `None` while the reply is being generated.
    pub end: Option<End>,
}

/// How a reply ended. The names of the variants are those of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    Complete,
    /// It reached its most tokens, or filled the context.
    CutOff,
    Stopped,
    /// The app crashed or was killed during the reply.
    Interrupted,
    Failed(String),
}

impl Chat {
    pub(super) fn new() -> Self {
        Self { id: ChatId::new(), turns: Vec::new(), draft: UserMessage::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.turns.is_empty() && self.draft.is_blank()
    }

    /// Ends the latest reply, if it is still open.
    ///
    /// If it is broken off before its first word, the turn is taken back, and its message returns to the draft.
    /// Says whether that happened.
    pub(super) fn end_reply(&mut self, end: End) -> bool {
        let Some(Turn { reply, .. }) = self.turns.last_mut().filter(|turn| turn.reply.end.is_none()) else {
            return false;
        };
        let is_taken_back = end != End::Complete && !reply.has_words();
        reply.end = Some(end);
        if let Some(turn) = self.turns.pop_if(|_| is_taken_back) {
            self.draft.prepend(turn.message);
        }
        is_taken_back
    }
}

impl Turn {
    pub(super) fn messages(&self, with_pictures: bool) -> [Message; MESSAGES_PER_TURN] {
        let asked = if with_pictures { self.message.to_message() } else { Message::user(&self.message.text) };
        [asked, Message::assistant(&self.reply.content).with_reasoning(&self.reply.reasoning)]
    }
}

impl UserMessage {
    pub fn is_blank(&self) -> bool {
        self.text.trim().is_empty() && self.pictures.is_empty()
    }

    pub(super) fn to_message(&self) -> Message {
        let readable = self.pictures.iter().filter_map(|picture| picture.decoded.as_ref().ok());
        Message::user(&self.text).with_images(readable.map(|decoded| decoded.image.clone()))
    }

    fn prepend(&mut self, earlier: Self) {
        let separator = if self.text.is_empty() || earlier.text.is_empty() { "" } else { "\n\n" };
        self.text = [&earlier.text, separator, &self.text].concat();
        self.pictures.splice(..0, earlier.pictures);
    }
}

impl Reply {
    pub fn has_words(&self) -> bool {
        !self.content.trim().is_empty() || !self.reasoning.trim().is_empty()
    }
}
