//! How long a reply takes.

use std::time::{Duration, Instant};

use tokmill::Usage;

/// Times a reply in two phases: the prefill ends with the first token, and decoding gives the others.
pub struct Stopwatch {
    start: Instant,
    first_token: Option<Moment>,
    latest: Moment,
}

#[derive(Clone, Copy, Default)]
struct Moment {
    elapsed: Duration,
    usage: Usage,
}

pub struct Phase {
    tokens: usize,
    pub seconds: f64,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { start: Instant::now(), first_token: None, latest: Moment::default() }
    }

    /// Takes note of what the reply has cost by now.
    pub fn note(&mut self, usage: Usage) {
        self.latest = Moment { elapsed: self.start.elapsed(), usage };
        if usage.generated > 0 {
            self.first_token.get_or_insert(self.latest);
        }
    }

    /// It counts only the tokens that had to be computed. A reply that ended before its first token has none.
    pub fn prefill(&self) -> Phase {
        let tokens = self.first_token.map_or(0, |first| first.usage.prompt - first.usage.cached);
        Phase { tokens, seconds: self.end_of_prefill().elapsed.as_secs_f64() }
    }

    pub fn decode(&self) -> Phase {
        let start = self.end_of_prefill();
        let tokens = self.latest.usage.generated - start.usage.generated;
        Phase { tokens, seconds: (self.latest.elapsed - start.elapsed).as_secs_f64() }
    }

    fn end_of_prefill(&self) -> Moment {
        self.first_token.unwrap_or(self.latest)
    }
}

impl Phase {
    pub fn tokens_per_second(&self) -> Option<f64> {
        (self.tokens > 0 && self.seconds > 0.0).then(|| self.tokens as f64 / self.seconds)
    }
}
