//! Cuts text into words, which no token may cross.

use std::ops::Range;

use regex_automata::util::syntax;

use crate::{Result, error::error, text::regex::Regex};

/// How every byte-level pattern ends: a run of white space, less the last character if a word follows it.
const SPACES: &str = r"|\s+(?!\S)|\s+";
/// The index, in a [`Split`]'s regex, of the pattern that stands for [`SPACES`].
const SPACES_PATTERN: usize = 1;

/// Where text is cut around each match.
#[derive(Clone, Copy, PartialEq)]
pub enum Cut {
    /// A match begins a word.
    Before,
    /// A match ends a word.
    After,
    /// A match is a word of its own.
    Around,
    /// A match is a word of its own, and the text between matches is dropped.
    Out,
}

pub struct Split {
    regex: Regex,
    cut: Cut,
}

impl Split {
    /// The look-ahead in [`SPACES`] is done in [`Self::find`], so the rest runs on an automaton and never backtracks.
    pub fn new(pattern: &str, cut: Cut) -> Result<Self> {
        let patterns = match pattern.strip_suffix(SPACES) {
            Some(words) => vec![words, r"\s+"],
            None => vec![pattern],
        };
        // The patterns are written for Oniguruma, in which `$` matches at the end of any line.
        let regex = Regex::new(&patterns, syntax::Config::new().multi_line(true))
            .map_err(|cause| error!(Unsupported, "the split pattern {pattern} is not supported").with_source(cause))?;
        Ok(Self { regex, cut })
    }

    pub fn at_character(character: char, cut: Cut) -> Result<Self> {
        Self::new(&format!(r"\x{{{:x}}}", u32::from(character)), cut)
    }

    /// Visits the byte range of each word in `text`. A word may be empty.
    pub fn for_each_word(&self, text: &str, mut visit: impl FnMut(Range<usize>)) {
        let mut word_start = 0;
        let mut searched = 0;
        while let Some(found) = self.find(text, searched) {
            searched = found.end;
            match self.cut {
                Cut::Before => {
                    visit(word_start..found.start);
                    word_start = found.start;
                }
                Cut::After => {
                    visit(word_start..found.end);
                    word_start = found.end;
                }
                Cut::Around => {
                    visit(word_start..found.start);
                    word_start = found.end;
                    visit(found);
                }
                Cut::Out => visit(found),
            }
        }
        if self.cut != Cut::Out {
            visit(word_start..text.len());
        }
    }

    /// The first match at or after `from` that is not empty.
    pub fn find(&self, text: &str, from: usize) -> Option<Range<usize>> {
        let found = self.regex.find_nonempty(text, from)?;
        let is_spaces_before_word = found.pattern().as_usize() == SPACES_PATTERN && found.end() < text.len();
        if is_spaces_before_word {
            // The last space goes to the word, unless it is the only one.
            let last_space = text.floor_char_boundary(found.end() - 1);
            if last_space > found.start() {
                return Some(found.start()..last_space);
            }
        }
        Some(found.range())
    }
}

#[cfg(test)]
mod tests {
    use super::{super::patterns::*, *};

    fn words(pattern: &str, cut: Cut, text: &str) -> String {
        let mut words = Vec::new();
        Split::new(pattern, cut).unwrap().for_each_word(text, |word| words.push(&text[word]));
        words.retain(|word| !word.is_empty());
        words.join("|")
    }

    #[test]
    fn each_family_cuts_in_its_own_way() {
        let text = "I'M  myName 1234 e\u{301}.\n/  ";
        assert_eq!(words(GPT2, Cut::Around, text), "I|'|M| | myName| 1234| e|\u{301}.|\n|/|  ");
        assert_eq!(words(LLAMA3, Cut::Around, text), "I|'M| | myName| |123|4| e|\u{301}.\n|/|  ");
        assert_eq!(words(QWEN2, Cut::Around, text), "I|'M| | myName| |1|2|3|4| e|\u{301}.\n|/|  ");
        assert_eq!(words(QWEN35, Cut::Around, text), "I|'M| | myName| |1|2|3|4| e\u{301}|.\n|/|  ");
        assert_eq!(words(TEKKEN, Cut::Around, text), "I|'M| | my|Name| |1|2|3|4| e\u{301}|.\n/|  ");
        assert_eq!(words(GPT4O, Cut::Around, text), "I'M| | my|Name| |123|4| e\u{301}|.\n/|  ");
    }

    #[test]
    fn a_run_of_wide_spaces_gives_back_a_whole_character() {
        assert_eq!(words(QWEN2, Cut::Around, "\u{3000}\u{3000}a"), "\u{3000}|\u{3000}a");
    }

    #[test]
    fn cuts_fall_where_asked_and_empty_matches_make_none() {
        let cuts = [Cut::Before, Cut::After, Cut::Around, Cut::Out];
        assert_eq!(cuts.map(|cut| words("-?", cut, "é--b")), ["é|-|-b", "é-|-|b", "é|-|-|b", "-|-"]);
    }
}
