//! Ends a text before a stop string.

use std::mem;

pub(crate) struct Stops {
    stops: Vec<String>,
    /// What may begin one.
    held: String,
    met: bool,
}

impl Stops {
    pub fn new(stops: &[String]) -> Self {
        Self { stops: stops.iter().filter(|stop| !stop.is_empty()).cloned().collect(), held: String::new(), met: false }
    }

    /// The text that `more` settles, which may be none.
    pub fn push(&mut self, more: &str) -> String {
        let mut text = mem::take(&mut self.held) + more;
        let begins_stop = |text: &str| self.stops.iter().any(|stop| stop.starts_with(text));
        if let Some(start) = self.stops.iter().filter_map(|stop| text.find(stop)).min() {
            self.met = true;
            text.truncate(start);
        } else if let Some((start, _)) = text.char_indices().find(|&(start, _)| begins_stop(&text[start..])) {
            self.held = text.split_off(start);
        }
        text
    }

    /// A stop string was met, so nothing more may be pushed. It is not part of the output.
    pub fn met(&self) -> bool {
        self.met
    }

    /// The text held back.
    pub fn flush(&mut self) -> String {
        mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// One character at a time: each piece, then what `flush` gives.
    fn stream(text: &str, stops: &[&str]) -> (Vec<String>, bool) {
        let mut stops = Stops::new(&stops.iter().map(|&stop| stop.into()).collect::<Vec<_>>());
        let mut pieces: Vec<_> =
            text.chars().map_while(|next| (!stops.met()).then(|| stops.push(&next.to_string()))).collect();
        pieces.push(stops.flush());
        (pieces, stops.met())
    }

    #[test]
    fn only_the_start_of_a_stop_string_is_held() {
        assert_eq!(stream("xaaca", &["ab", ""]).0, ["x", "", "a", "ac", "", "a"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn output_is_the_text_before_the_stop_string(text in "[aé中]{0,12}", stop in "[aé中]{1,3}") {
            let (pieces, stopped) = stream(&text, &[&stop]);
            prop_assert_eq!(pieces.concat(), text.split(&stop).next().unwrap());
            prop_assert_eq!(stopped, text.contains(&stop));
        }
    }
}
