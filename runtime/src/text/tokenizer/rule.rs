//! What happens to text before the model sees it: normalising, and splitting into words.

use std::ops::Range;

#[cfg(feature = "encoders")]
use super::encoders::{Normalizer, Words};
use super::{alphabet, nfc, split::Split};

/// One normalizer or pre-tokenizer.
pub enum TextRule {
    Nfc,
    Replace {
        from: char,
        to: char,
    },
    Prepend(char),
    /// Prepends `mark` unless it is there already. With `only_first`, that happens only at the start of the input.
    StartWith {
        mark: char,
        only_first: bool,
    },
    Split(Split),
    /// Writes each byte as its letter in GPT-2's alphabet.
    SpellBytes,
    #[cfg(feature = "encoders")]
    Normalize(Normalizer),
    #[cfg(feature = "encoders")]
    Words(Words),
}

/// Passes `text` through `rules` and visits the words that come out. `is_first` says that it begins the input.
pub fn for_each_word(rules: &[TextRule], text: &str, is_first: bool, visit: &mut impl FnMut(&str)) {
    if text.is_empty() {
        return;
    }
    let Some((rule, later_rules)) = rules.split_first() else { return visit(text) };
    let pass_on = |word: Range<usize>| {
        let is_first_word = is_first && word.start == 0;
        for_each_word(later_rules, &text[word], is_first_word, visit);
    };
    // `None` means that the rule leaves the text as it is, which saves a copy.
    let changed = match *rule {
        TextRule::Nfc => nfc::compose(text),
        TextRule::Replace { from, to } => Some(text.replace(from, to.encode_utf8(&mut [0; 4]))),
        TextRule::Prepend(mark) => Some(format!("{mark}{text}")),
        TextRule::StartWith { only_first: true, .. } if !is_first => None,
        TextRule::StartWith { mark, .. } if text.starts_with(mark) => None,
        TextRule::StartWith { mark, .. } => Some(format!("{mark}{text}")),
        TextRule::SpellBytes => Some(text.bytes().map(alphabet::letter).collect()),
        TextRule::Split(ref split) => return split.for_each_word(text, pass_on),
        #[cfg(feature = "encoders")]
        TextRule::Normalize(ref normalizer) => Some(normalizer.apply(text)),
        #[cfg(feature = "encoders")]
        TextRule::Words(words) => return words.for_each(text, pass_on),
    };
    for_each_word(later_rules, changed.as_deref().unwrap_or(text), is_first, visit);
}
