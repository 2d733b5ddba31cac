//! The normalisers of BERT's and XLM-RoBERTa's tokenizers.
//!
//! The classes of characters come from `unicode_categories`. Its tables are old, but `tokenizers` uses the same ones,
//! so a newer crate would give other tokens than a model was trained on.

use unicode_categories::UnicodeCategories;
use unicode_normalization::UnicodeNormalization;

use super::charsmap::Charsmap;
use crate::text::tokenizer::split::Split;

pub enum Normalizer {
    Bert(BertNormalizer),
    Charsmap(Charsmap),
    Lowercase,
    Nfd,
    Nfkc,
    Nfkd,
    /// Drops combining marks. It does not take them off precomposed letters.
    StripMarks,
    Trim {
        start: bool,
        end: bool,
    },
    /// Puts one character, or nothing, in the place of each match.
    Replace {
        pattern: Split,
        to: Option<char>,
    },
}

impl Normalizer {
    pub fn apply(&self, text: &str) -> String {
        match self {
            Self::Bert(bert) => bert.apply(text),
            Self::Charsmap(charsmap) => charsmap.apply(text),
            Self::Lowercase => lowercase(text),
            Self::Nfd => text.nfd().collect(),
            Self::Nfkc => text.nfkc().collect(),
            Self::Nfkd => text.nfkd().collect(),
            Self::StripMarks => text.replace(char::is_mark, ""),
            Self::Trim { start, end } => {
                let rest = if *start { text.trim_start() } else { text };
                if *end { rest.trim_end() } else { rest }.to_owned()
            }
            Self::Replace { pattern, to } => replace(text, pattern, *to),
        }
    }
}

pub struct BertNormalizer {
    /// Whether to drop control characters, and to make all white space a space.
    pub cleans: bool,
    /// Whether each CJK ideograph is a word of its own.
    pub isolates_ideographs: bool,
    pub strips_accents: bool,
    pub lowercases: bool,
}

impl BertNormalizer {
    /// A file that does not say whether to strip accents strips them if it lowercases.
    pub fn new(lowercases: bool, strips_accents: Option<bool>) -> Self {
        let strips_accents = strips_accents.unwrap_or(lowercases);
        Self { cleans: true, isolates_ideographs: true, strips_accents, lowercases }
    }

    fn apply(&self, text: &str) -> String {
        let mut normal = String::with_capacity(text.len());
        for character in text.chars() {
            if self.cleans && is_dropped(character) {
                continue;
            }
            if self.cleans && character.is_whitespace() {
                normal.push(' ');
            } else if self.isolates_ideographs && is_ideograph(character) {
                normal.extend([' ', character, ' ']);
            } else {
                normal.push(character);
            }
        }
        if self.strips_accents && !normal.is_ascii() {
            normal = normal.nfd().filter(|character| character.is_ascii() || !character.is_mark_nonspacing()).collect();
        }
        if self.lowercases { lowercase(&normal) } else { normal }
    }
}

fn is_dropped(character: char) -> bool {
    match character {
        '\t' | '\n' | '\r' | ' '..='~' => false,
        char::REPLACEMENT_CHARACTER => true,
        _ => character.is_other(),
    }
}

/// The blocks that `tokenizers` counts. Unlike BERT's own code, it leaves out U+2B820 to U+2B91F.
fn is_ideograph(character: char) -> bool {
    matches!(
        u32::from(character),
        0x3400..=0x4dbf
            | 0x4e00..=0x9fff
            | 0xf900..=0xfaff
            | 0x20000..=0x2a6df
            | 0x2a700..=0x2b81f
            | 0x2b920..=0x2ceaf
            | 0x2f800..=0x2fa1f
    )
}

/// Goes by single characters, so unlike `str::to_lowercase` it makes no final sigma.
fn lowercase(text: &str) -> String {
    if text.is_ascii() { text.to_ascii_lowercase() } else { text.chars().flat_map(char::to_lowercase).collect() }
}

fn replace(text: &str, pattern: &Split, to: Option<char>) -> String {
    let mut replaced = String::with_capacity(text.len());
    let mut start = 0;
    while let Some(found) = pattern.find(text, start) {
        replaced.push_str(&text[start..found.start]);
        replaced.extend(to);
        start = found.end;
    }
    replaced + &text[start..]
}
