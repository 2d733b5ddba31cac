//! What happens to text before it is merged: normalising and splitting.

use unicode_normalization::{UnicodeNormalization, is_nfc};

use super::split::Split;

pub enum Step {
    Nfc,
    Replace(char, char),
    Prepend(char),
    /// Prepends `mark` unless it is there already.
    StartWith {
        mark: char,
        only_first: bool,
    },
    Split(Split),
}

/// Passes `text` through `steps` and visits the words that come out. `is_first` says that it begins the input.
pub fn for_each_word(steps: &[Step], text: &str, is_first: bool, visit: &mut impl FnMut(&str)) {
    if text.is_empty() {
        return;
    }
    let Some((step, rest)) = steps.split_first() else { return visit(text) };
    let changed = match *step {
        Step::Nfc => (!is_nfc(text)).then(|| text.nfc().collect()),
        Step::Replace(from, to) => Some(text.replace(from, to.encode_utf8(&mut [0; 4]))),
        Step::Prepend(mark) => Some(format!("{mark}{text}")),
        Step::StartWith { mark, only_first } => {
            ((is_first || !only_first) && !text.starts_with(mark)).then(|| format!("{mark}{text}"))
        }
        Step::Split(ref split) => {
            return split.for_each(text, |word| {
                for_each_word(rest, &text[word.clone()], is_first && word.start == 0, visit);
            });
        }
    };
    for_each_word(rest, changed.as_deref().unwrap_or(text), is_first, visit);
}
