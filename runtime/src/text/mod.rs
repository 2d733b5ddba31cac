//! Text to tokens and back.

#[cfg(test)]
mod fixtures;
mod special_tokens;
mod tokenizer;

pub(crate) use tokenizer::Tokenizer;
