//! Makes an encoder's input: a text or a pair of texts, cut to a limit, among the model's special tokens.

use super::Excerpt;
use crate::{Result, error::error, text::Tokenizer};

pub(crate) struct Framed {
    pub tokens: Vec<u32>,
    /// The index of the first token of type 1, or the number of tokens if all have type 0.
    pub second_segment: usize,
    /// How many tokens were cut off. For a text that was not read to its end, it is an estimate.
    pub dropped: usize,
}

/// What a tokenizer's files say about framing, besides the tokens around a single text.
#[derive(Default)]
pub struct Framing {
    /// Without a layout, each text of a pair is framed as if it were alone.
    pub pair: Option<PairLayout>,
    /// Whether a long text loses its start, and not its end.
    pub cuts_start: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Token(u32),
    First,
    Second,
}

#[derive(PartialEq)]
pub struct PairLayout {
    pub parts: Vec<Part>,
    /// The index of the first part of type 1.
    pub second_segment: Option<usize>,
}

impl PairLayout {
    pub fn bert(cls: u32, sep: u32) -> Self {
        let first = [Part::Token(cls), Part::First, Part::Token(sep)];
        let second = [Part::Second, Part::Token(sep)];
        Self { parts: [&first[..], &second].concat(), second_segment: Some(first.len()) }
    }

    pub fn roberta(cls: u32, sep: u32) -> Self {
        let sep = Part::Token(sep);
        Self { parts: vec![Part::Token(cls), Part::First, sep, sep, Part::Second, sep], second_segment: None }
    }

    fn of_single_texts(prefix: &[u32], suffix: &[u32]) -> Self {
        let mut parts = Vec::new();
        for text in [Part::First, Part::Second] {
            parts.extend(prefix.iter().copied().map(Part::Token));
            parts.push(text);
            parts.extend(suffix.iter().copied().map(Part::Token));
        }
        Self { parts, second_segment: None }
    }

    pub fn special_tokens(&self) -> impl Iterator<Item = u32> {
        self.parts.iter().filter_map(|part| if let Part::Token(id) = part { Some(*id) } else { None })
    }
}

impl Tokenizer {
    /// At most `limit` tokens, of which the special ones are always kept.
    pub fn frame(&self, text: &str, limit: usize) -> Result<Framed> {
        let excerpt = self.excerpt(text, limit)?;
        let mut framed = self.frame_content(&excerpt.tokens, limit)?;
        framed.dropped += excerpt.unread;
        Ok(framed)
    }

    /// As [`Self::frame`], for a text that is tokens already. It adds only the special tokens that are not there yet.
    pub fn frame_tokens(&self, tokens: &[u32], limit: usize) -> Result<Framed> {
        let rest = tokens.strip_prefix(&*self.description.prefix).unwrap_or(tokens);
        let content = rest.strip_suffix(&*self.description.suffix).unwrap_or(rest);
        self.frame_content(content, limit)
    }

    /// Frames the [excerpts](Self::excerpt) of two texts, made for the same `limit`. The longer one is cut first.
    pub fn frame_pair(&self, first: &Excerpt, second: &Excerpt, limit: usize) -> Result<Framed> {
        let description = &self.description;
        let layout = match &description.framing.pair {
            Some(layout) => layout,
            None => &PairLayout::of_single_texts(&description.prefix, &description.suffix),
        };
        let room = room_for_text(limit, layout.special_tokens().count())?;
        let first_share = first_share(first.length(), second.length(), room);
        let kept_first = self.cut(&first.tokens, first_share);
        let kept_second = self.cut(&second.tokens, room - kept_first.len());

        let mut tokens = Vec::new();
        let mut second_segment = None;
        for (index, part) in layout.parts.iter().enumerate() {
            if layout.second_segment == Some(index) {
                second_segment = Some(tokens.len());
            }
            match *part {
                Part::Token(id) => tokens.push(id),
                Part::First => tokens.extend(kept_first),
                Part::Second => tokens.extend(kept_second),
            }
        }
        let dropped = (first.length() - kept_first.len()) + (second.length() - kept_second.len());
        Ok(Framed { second_segment: second_segment.unwrap_or(tokens.len()), tokens, dropped })
    }

    fn frame_content(&self, content: &[u32], limit: usize) -> Result<Framed> {
        let prefix = &self.description.prefix;
        let suffix = &self.description.suffix;
        let kept = self.cut(content, room_for_text(limit, prefix.len() + suffix.len())?);
        let tokens = [prefix, kept, suffix].concat();
        Ok(Framed { second_segment: tokens.len(), tokens, dropped: content.len() - kept.len() })
    }

    fn cut<'a>(&self, tokens: &'a [u32], room: usize) -> &'a [u32] {
        let kept = tokens.len().min(room);
        if self.description.framing.cuts_start { &tokens[tokens.len() - kept..] } else { &tokens[..kept] }
    }
}

fn room_for_text(limit: usize, special_tokens: usize) -> Result<usize> {
    let too_low = || error!(InvalidInput, "a limit of {limit} tokens is less than the {special_tokens} special ones");
    limit.checked_sub(special_tokens).ok_or_else(too_low)
}

/// How much of `room` the first text of a pair may take, by the rule `longest_first` of `tokenizers`.
///
/// The shorter text gets at most half, rounded down, and the other the rest. In a tie the first is the shorter.
fn first_share(first: usize, second: usize, room: usize) -> usize {
    let half = room / 2;
    if first <= second { half } else { room - second.min(half) }
}
