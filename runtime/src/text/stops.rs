//! Ends a text before a stop string.

use std::mem;

/// Watches a text for stop strings as it arrives.
pub(crate) struct Stops {
    stops: Vec<String>,
    /// The end of the text so far, held back because it may begin a stop string.
    held: String,
    /// The index of the stop string that was met.
    met: Option<usize>,
}

impl Stops {
    pub fn new(stops: &[String]) -> Self {
        let stops = stops.iter().filter(|stop| !stop.is_empty()).cloned().collect();
        Self { stops, held: String::new(), met: None }
    }

    /// Takes `more` text, and returns what is now known to lie before any stop string. That may be nothing.
    pub fn push(&mut self, more: &str) -> String {
        let mut text = mem::take(&mut self.held) + more;
        if let Some((start, index)) = self.first_stop(&text) {
            self.met = Some(index);
            text.truncate(start);
        } else if let Some(start) = self.unfinished_stop(&text) {
            self.held = text.split_off(start);
        }
        text
    }

    /// Where the first stop string in `text` starts, and its index.
    fn first_stop(&self, text: &str) -> Option<(usize, usize)> {
        self.stops.iter().enumerate().filter_map(|(index, stop)| Some((text.find(stop)?, index))).min()
    }

    /// Where the longest end of `text` starts that more text could make a stop string.
    fn unfinished_stop(&self, text: &str) -> Option<usize> {
        let mut starts = text.char_indices().map(|(start, _)| start);
        starts.find(|&start| self.stops.iter().any(|stop| stop.starts_with(&text[start..])))
    }

    /// The stop string that was met, if any. It is not part of the output, and nothing more may be pushed after it.
    pub fn met(&self) -> Option<&str> {
        self.met.map(|index| self.stops[index].as_str())
    }

    /// Releases the text that was held back.
    pub fn flush(&mut self) -> String {
        mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Pushes one character at a time and then flushes. Returns each output, and whether a stop string was met.
    fn stream(text: &str, stops: &[&str]) -> (Vec<String>, bool) {
        let stops: Vec<_> = stops.iter().map(|&stop| stop.to_owned()).collect();
        let mut stops = Stops::new(&stops);
        let mut pieces = Vec::new();
        for character in text.chars() {
            pieces.push(stops.push(&character.to_string()));
            if stops.met().is_some() {
                break;
            }
        }
        pieces.push(stops.flush());
        (pieces, stops.met().is_some())
    }

    #[test]
    fn only_the_start_of_a_stop_string_is_held() {
        let (pieces, _) = stream("xaaca", &["ab", ""]);
        assert_eq!(pieces, ["x", "", "a", "ac", "", "a"]);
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
