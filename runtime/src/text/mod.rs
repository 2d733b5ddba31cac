//! Text to tokens and back.

#[cfg(test)]
mod fixtures;
mod special_tokens;
mod stream;
mod tokenizer;

pub(crate) use stream::TextStream;
pub(crate) use tokenizer::Tokenizer;
