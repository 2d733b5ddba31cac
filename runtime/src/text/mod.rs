//! Text to tokens and back.

#[cfg(test)]
mod fixtures;
mod message;
mod special_tokens;
mod stream;
mod template;
mod tokenizer;

pub use message::Message;
pub(crate) use stream::TextStream;
pub(crate) use template::{ChatTemplate, render_template};
pub(crate) use tokenizer::Tokenizer;
