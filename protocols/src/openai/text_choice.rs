//! One choice of a text completion: its text, with any echo of its prompt, and its log-probabilities.

use std::mem;

use serde_json::{Map, Value, json};
use tokmill::{Event, Logprob, Tokenizer};

use super::completion::Choice;
use crate::tokens;

/// What a choice repeats before its own text.
#[derive(Clone, Debug)]
pub(super) enum Echo {
    Nothing,
    Text(String),
    /// The prompt was given as tokens, whose text is not known yet.
    Tokens,
}

#[derive(Debug)]
pub(super) struct TextChoice {
    has_logprobs: bool,
    /// It goes with the first text of the reply, by when all of the prompt has been scored.
    echo: Echo,
    text: String,
    tokenizer: Option<Tokenizer>,
    /// The tokens whose log-probabilities have not been written. The first of a prompt has none.
    tokens: Vec<(u32, Option<Logprob>)>,
    /// Where those tokens start in the choice's text, in characters. The prompt's are known ahead of their scores.
    offsets: Vec<usize>,
    next_offset: usize,
}

impl TextChoice {
    pub fn new(echo: Echo, has_logprobs: bool) -> Self {
        Self {
            has_logprobs,
            echo,
            text: String::new(),
            tokenizer: None,
            tokens: Vec::new(),
            offsets: Vec::new(),
            next_offset: 0,
        }
    }

    /// A text completion has its log-probabilities as parallel lists.
    fn take_logprobs(&mut self) -> Value {
        let tokens = mem::take(&mut self.tokens);
        let mut offsets = mem::take(&mut self.offsets);
        // A reply that is cancelled may not have scored all of its prompt.
        offsets.truncate(tokens.len());
        let entries = tokens.iter().map(|(_, entry)| entry.as_ref());
        json!({
            "tokens": tokens.iter().map(|&(token, _)| self.spell(token)).collect::<Value>(),
            "token_logprobs": entries.clone().map(|entry| entry.map(|entry| entry.logprob)).collect::<Value>(),
            "top_logprobs": entries.map(|entry| entry.map(|entry| self.alternatives(entry))).collect::<Value>(),
            "text_offset": offsets,
        })
    }

    fn spell(&self, token: u32) -> String {
        let bytes = self.tokenizer.as_ref().map(|tokenizer| tokenizer.token_spelling(token));
        String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
    }

    /// As at OpenAI, the token itself is always among them. Of several with the same text, the likeliest is kept.
    fn alternatives(&self, entry: &Logprob) -> Map<String, Value> {
        let mut by_text = Map::new();
        for other in entry.top.iter().chain([entry]) {
            by_text.entry(self.spell(other.token)).or_insert(other.logprob.into());
        }
        by_text
    }
}

impl Choice for TextChoice {
    fn see_prompt(&mut self, tokenizer: &Tokenizer, prompt: &[u32]) {
        self.tokenizer = Some(tokenizer.clone());
        if let Echo::Tokens = self.echo {
            self.echo = Echo::Text(tokens::spell(tokenizer, prompt));
        }
        if let Echo::Text(text) = &self.echo
            && self.has_logprobs
        {
            self.tokens.extend(prompt.first().map(|&first| (first, None)));
            self.offsets = offsets_in(text, prompt, tokenizer);
            self.next_offset = text.chars().count();
        }
    }

    fn add(&mut self, event: Event) {
        match event {
            Event::Text(piece) => self.text += &piece,
            Event::PromptLogprob(entry) => self.tokens.push((entry.token, Some(entry))),
            Event::Logprob(entry) => {
                self.offsets.push(self.next_offset);
                self.next_offset += count_characters(&entry.bytes);
                self.tokens.push((entry.token, Some(entry)));
            }
            _ => {}
        }
    }

    fn is_worth_a_chunk(&self) -> bool {
        !self.text.is_empty()
    }

    fn write_into(&mut self, choice: &mut Value) {
        let mut text = mem::take(&mut self.text);
        if let Echo::Text(prompt) = mem::replace(&mut self.echo, Echo::Nothing) {
            text = prompt + &text;
        }
        choice["text"] = text.into();
        choice["logprobs"] = if self.has_logprobs { self.take_logprobs() } else { Value::Null };
    }
}

/// Where each of `tokens` starts in the `text` that they were made of, in characters.
///
/// The tokenizer may have added a BOS or a space, which take no room. Where it has changed the text, offsets are near.
fn offsets_in(text: &str, tokens: &[u32], tokenizer: &Tokenizer) -> Vec<usize> {
    let mut rest = text.as_bytes();
    let mut offset = 0;
    let mut offsets = Vec::new();
    for &token in tokens {
        let spelling = tokenizer.token_spelling(token);
        let unspaced = spelling.strip_prefix(b" ").unwrap_or(&spelling);
        let found = [&spelling, unspaced].into_iter().find(|piece| rest.starts_with(piece));
        let length = found.map_or_else(|| tokenizer.token_bytes(token).len().min(rest.len()), <[u8]>::len);
        offsets.push(offset);
        offset += count_characters(&rest[..length]);
        rest = &rest[length..];
    }
    offsets
}

/// In UTF-8, every byte of a character but the first starts with the bits `10`.
fn count_characters(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte >> 6 != 0b10).count()
}
