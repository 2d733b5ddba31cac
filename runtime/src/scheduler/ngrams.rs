//! Drafts from a sequence's own past: the tokens that followed the last time that it ended as it does now.
//!
//! Each draft makes a step wider and slower, so a guess is verified only if it is likely enough to be right. That is
//! learnt from the earlier guesses, for each length of match. A guess costs nothing to make, so those that were not
//! verified count too, and drafting resumes by itself when a reply starts to repeat its prompt.

/// One matching token predicts too little, and more than the longest match tells nothing further.
const SHORTEST_MATCH: usize = 2;
const LONGEST_MATCH: usize = 6;
/// The chance that a guess is right before any has been tried, from the shortest match to the longest.
const FIRST_RATES: [f32; LONGEST_MATCH - SHORTEST_MATCH + 1] = [0.35, 0.5, 0.6, 0.7, 0.8];
/// The weight of the latest guess in a rate.
const LEARNING_RATE: f32 = 0.125;
/// A draft adds up to about this share to the time of a step, so it pays only if it is at least as likely to be accepted.
const DRAFT_COST: f32 = 1.0 / 3.0;

/// The n-gram drafts of one sequence.
pub(super) struct NgramDrafter {
    /// How often a match of each length has lately been followed by the same token again.
    rates: [f32; FIRST_RATES.len()],
    last_guess: Guess,
}

#[derive(Default)]
struct Guess {
    /// The position of the first of `tokens` in the sequence.
    start: usize,
    /// The length of the match before the first of `tokens`. Each that is right makes it one longer for the next.
    matched: usize,
    tokens: Vec<u32>,
}

impl Default for NgramDrafter {
    fn default() -> Self {
        Self { rates: FIRST_RATES, last_guess: Guess::default() }
    }
}

impl NgramDrafter {
    /// The drafts that are worth verifying after `tokens`, of which there are at most `limit`.
    pub fn draft(&mut self, tokens: &[u32], limit: usize) -> Vec<u32> {
        self.learn_from(tokens);
        self.last_guess = Guess::after(tokens, limit);

        let mut drafts = Vec::new();
        let mut chance = 1.0;
        for (&token, matched) in self.last_guess.tokens.iter().zip(self.last_guess.matched..) {
            // A draft is accepted only if those before it are.
            chance *= self.rates[rate_index(matched)];
            if chance < DRAFT_COST {
                break;
            }
            drafts.push(token);
        }
        drafts
    }

    /// Compares the last guess with the tokens that have come since, up to its first mistake.
    fn learn_from(&mut self, tokens: &[u32]) {
        let guess = &self.last_guess;
        let outcomes = guess.tokens.iter().zip(tokens.iter().skip(guess.start));
        for ((guessed, actual), matched) in outcomes.zip(guess.matched..) {
            let is_right = guessed == actual;
            let rate = &mut self.rates[rate_index(matched)];
            *rate += LEARNING_RATE * (f32::from(is_right) - *rate);
            if !is_right {
                break;
            }
        }
    }
}

fn rate_index(matched: usize) -> usize {
    matched.min(LONGEST_MATCH) - SHORTEST_MATCH
}

impl Guess {
    /// The `count` tokens after the latest of the longest earlier matches of the end of `tokens`. Without a match there are
    /// none.
    fn after(tokens: &[u32], count: usize) -> Self {
        let mut matched = SHORTEST_MATCH - 1;
        let mut source = tokens.len();
        for end in (0..tokens.len()).rev() {
            let pairs = tokens[..end].iter().rev().zip(tokens.iter().rev());
            let length = pairs.take(LONGEST_MATCH).take_while(|(earlier, latest)| earlier == latest).count();
            if length > matched {
                matched = length;
                source = end;
            }
            if matched == LONGEST_MATCH {
                break;
            }
        }
        // A match close to the end is a loop, which the guess continues.
        let guessed = tokens[source..].iter().copied().cycle().take(count).collect();
        Self { start: tokens.len(), matched, tokens: guessed }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Default)]
    struct Totals {
        steps: usize,
        drafted: usize,
    }

    /// Decodes `text` from `start` on, as a model would that writes just that.
    fn decode(drafter: &mut NgramDrafter, text: &[u32], start: usize) -> Totals {
        let mut totals = Totals::default();
        let mut length = start;
        while length < text.len() {
            let drafts = drafter.draft(&text[..length], 3);
            length += 1 + drafts.iter().zip(&text[length..]).take_while(|(draft, token)| draft == token).count();
            totals.steps += 1;
            totals.drafted += drafts.len();
        }
        totals
    }

    /// The same two tokens again and again, each time between new ones.
    fn misleading_text() -> Vec<u32> {
        (100..300).flat_map(|new| [new + 1000, 1, 2, new]).collect()
    }

    #[test]
    fn the_longest_match_wins_and_then_the_latest() {
        assert_eq!(Guess::after(&[1, 2, 3, 7, 9, 2, 3, 8, 1, 2, 3], 2).tokens, [7, 9]);
        assert_eq!(Guess::after(&[2, 3, 7, 2, 3, 8, 9, 2, 3], 2).tokens, [8, 9]);
        assert_eq!(Guess::after(&[5, 6, 5, 6], 3).tokens, [5, 6, 5]);
        for unmatched in [&[][..], &[1], &[1, 2, 3, 2]] {
            assert!(NgramDrafter::default().draft(unmatched, 3).is_empty());
        }
    }

    #[test]
    fn a_copy_takes_four_tokens_a_step() {
        let text: Vec<u32> = (0..400).chain(0..400).collect();
        let totals = decode(&mut NgramDrafter::default(), &text, 400);
        assert!(totals.steps <= 104, "{totals:?}");
    }

    #[test]
    fn drafting_stops_while_guesses_fail_and_resumes_when_they_hold() {
        let mut drafter = NgramDrafter::default();
        let mut text = misleading_text();
        let failing = decode(&mut drafter, &text, 1);
        assert!((1..=3).contains(&failing.drafted), "{failing:?}");

        let start = text.len();
        text.extend(misleading_text());
        let copying = decode(&mut drafter, &text, start);
        assert!(copying.steps <= start / 4 + 6, "{copying:?}");
    }
}
