//! Says in plain words how much to cut from a message that does not fit in the context.

use tokmill::{ContentPart, Message, Overflow};

/// The advice leaves the rest of the context for the reply. Both numbers are those of the page's `too-long.ts`.
const SHARE_FOR_PROMPT: f64 = 0.85;
/// A text whose words seem longer than this has few spaces, as Chinese has, and is measured in characters.
const MAX_CHARACTERS_PER_WORD: usize = 15;

pub fn advice(message: &Message, overflow: Overflow) -> String {
    let has_pictures = message.parts().iter().any(|part| matches!(part, ContentPart::Image(_)));
    if has_pictures {
        return "The message is too long for this model. Remove a picture, or shorten the text.".into();
    }
    let share_that_fits = overflow.limit as f64 * SHARE_FOR_PROMPT / overflow.tokens as f64;
    let Length { count, unit } = Length::of(message.content());
    let kept = (count as f64 * share_that_fits) as usize;
    let excess = count - kept;
    format!("The message is too long for this model. Cut about {excess} of its {count} {unit}, to leave {kept}.")
}

struct Length {
    count: usize,
    unit: &'static str,
}

impl Length {
    fn of(text: &str) -> Self {
        let words = text.split_whitespace().count();
        let characters = text.chars().count();
        if characters > words * MAX_CHARACTERS_PER_WORD {
            return Self { count: characters, unit: "characters" };
        }
        Self { count: words, unit: "words" }
    }
}
