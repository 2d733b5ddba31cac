//! A chat as JSON. It extends the file of `/save` in `tokmill chat`, which has messages in OpenAI's shape.

use serde::{Deserialize, Serialize};

use super::{ChatId, files::Result, folder::is_plain_name};
use crate::state::{Chat, End, Picture, Reply, Turn, UserMessage};

/// The folder of a chat's pictures. They lie apart, so that they are written once and not with each change to the text.
pub const PICTURES: &str = "pictures";

/// Gives the picture that has this name in [`PICTURES`].
type ReadPicture<'a> = &'a dyn Fn(&str) -> Picture;

#[derive(Serialize, Deserialize)]
pub struct ChatFile {
    messages: Vec<Message>,
    draft: Content,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum Message {
    User { content: Content },
    Assistant(Reply),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a message's content is neither a string nor a list of parts")]
enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part {
    Text { text: String },
    ImageUrl { image_url: ImageUrl },
}

#[derive(Serialize, Deserialize)]
struct ImageUrl {
    /// It is relative to the chat's file.
    url: String,
}

impl From<&Chat> for ChatFile {
    fn from(chat: &Chat) -> Self {
        let messages_of =
            |turn: &Turn| [Message::User { content: (&turn.message).into() }, Message::Assistant(turn.reply.clone())];
        Self { messages: chat.turns.iter().flat_map(messages_of).collect(), draft: (&chat.draft).into() }
    }
}

impl ChatFile {
    /// The text of the first message, or of the draft if none has been sent.
    pub fn first_text(&self) -> String {
        match self.messages.first() {
            Some(Message::User { content }) => content.text(),
            _ => self.draft.text(),
        }
    }

    pub fn into_chat(self, id: ChatId, read_picture: ReadPicture) -> Result<Chat> {
        let mut chat = Chat { id, turns: Vec::new(), draft: self.draft.to_message(read_picture)? };
        let mut messages = self.messages.into_iter();
        while let Some(first) = messages.next() {
            let (Message::User { content }, Some(Message::Assistant(reply))) = (first, messages.next()) else {
                return Err("its messages are not the user's and the model's in turn".into());
            };
            if reply.dropped_turns > chat.turns.len() {
                return Err("a reply has dropped more turns than came before it".into());
            }
            chat.turns.push(Turn { message: content.to_message(read_picture)?, reply });
        }
        // Only a crash leaves a reply without an end.
        chat.end_reply(End::Interrupted);
        Ok(chat)
    }
}

impl From<&UserMessage> for Content {
    fn from(message: &UserMessage) -> Self {
        let text = message.text.clone();
        if message.pictures.is_empty() {
            return Self::Text(text);
        }
        let urls = message.pictures.iter().map(|picture| format!("{PICTURES}/{}", picture.file_name));
        let pictures = urls.map(|url| Part::ImageUrl { image_url: ImageUrl { url } });
        Self::Parts(pictures.chain([Part::Text { text }]).collect())
    }
}

impl Content {
    fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Parts(parts) => parts.iter().filter_map(Part::text).collect(),
        }
    }

    fn to_message(&self, read_picture: ReadPicture) -> Result<UserMessage> {
        let mut message = UserMessage { text: self.text(), pictures: Vec::new() };
        if let Self::Parts(parts) = self {
            for image_url in parts.iter().filter_map(Part::image_url) {
                message.pictures.push(read_picture(image_url.file_name()?));
            }
        }
        Ok(message)
    }
}

impl Part {
    fn text(&self) -> Option<&str> {
        match self {
            Self::Text { text } => Some(text),
            Self::ImageUrl { .. } => None,
        }
    }

    fn image_url(&self) -> Option<&ImageUrl> {
        match self {
            Self::Text { .. } => None,
            Self::ImageUrl { image_url } => Some(image_url),
        }
    }
}

impl ImageUrl {
    fn file_name(&self) -> Result<&str> {
        match self.url.split_once('/') {
            Some((PICTURES, name)) if is_plain_name(name) => Ok(name),
            _ => Err(format!("the picture {:.100} is not in the folder {PICTURES}", self.url)),
        }
    }
}
