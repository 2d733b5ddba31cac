//! The pre-tokenizers that drop white space.

use std::ops::Range;

use unicode_categories::UnicodeCategories;

/// Where words end.
#[derive(Clone, Copy, PartialEq)]
pub enum Words {
    AtSpaces,
    /// As in BERT, a punctuation mark is also a word of its own.
    AtSpacesAndPunctuation,
}

impl Words {
    /// Visits the byte range of each word in `text`. A word may be empty.
    pub fn for_each(self, text: &str, mut visit: impl FnMut(Range<usize>)) {
        let mut word_start = 0;
        for (start, character) in text.char_indices() {
            let end = start + character.len_utf8();
            if character.is_whitespace() {
                visit(word_start..start);
                word_start = end;
            } else if self == Self::AtSpacesAndPunctuation && is_punctuation(character) {
                visit(word_start..start);
                visit(start..end);
                word_start = end;
            }
        }
        visit(word_start..text.len());
    }
}

/// BERT counts ASCII's symbols as punctuation too.
fn is_punctuation(character: char) -> bool {
    if character.is_ascii() { character.is_ascii_punctuation() } else { character.is_punctuation() }
}
