//! Tries again after failures that may pass.

use std::{
    io, thread,
    time::{Duration, Instant},
};

use super::HubSettings;
use crate::{
    Cancel, Error, Result,
    error::{ensure, error},
};

pub(super) const MAX_ATTEMPTS: u32 = 5;
/// This outlasts the hub's rate limits, which count requests over five minutes. An error serves better than a longer wait.
const MAX_PAUSE: Duration = Duration::from_secs(310);
/// The user is told of a longer pause, in which the program would seem to hang.
const MAX_SILENT_PAUSE: Duration = Duration::from_secs(5);
const CANCEL_POLL: Duration = Duration::from_millis(50);

/// The outcome of one attempt.
pub(super) type Attempt<T> = Result<T, Failure>;

pub(super) enum Failure {
    /// Another attempt would fail in the same way.
    Permanent(Error),
    /// The failure may pass, though not before any pause that the server asked for.
    Transient { cause: Error, retry_after: Option<Duration> },
    /// The attempt got further than any before it, so the count of attempts starts again.
    Advanced(Error),
}

impl Failure {
    pub fn transient(cause: Error) -> Self {
        Self::Transient { cause, retry_after: None }
    }

    /// The body of a download ended early, or could not be read.
    pub fn broken_transfer(cause: io::Error) -> Self {
        Self::transient(error!(Download, "the transfer broke off ({cause})").with_source(cause))
    }

    pub fn into_error(self) -> Error {
        match self {
            Self::Permanent(cause) | Self::Transient { cause, .. } | Self::Advanced(cause) => cause,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Permanent(error)
    }
}

/// Repeats `attempt` while it fails in ways that may pass. The pause doubles each time.
pub(super) fn retry<T>(settings: &HubSettings, mut attempt: impl FnMut() -> Attempt<T>) -> Result<T> {
    let mut failures = 0;
    loop {
        let (cause, retry_after) = match attempt() {
            Ok(value) => return Ok(value),
            Err(Failure::Permanent(cause)) => return Err(cause),
            Err(Failure::Transient { cause, retry_after }) => (cause, retry_after),
            Err(Failure::Advanced(cause)) => {
                failures = 0;
                (cause, None)
            }
        };
        failures += 1;
        if failures == MAX_ATTEMPTS {
            return Err(cause.within(format_args!("gave up after {MAX_ATTEMPTS} attempts")));
        }
        let backoff = settings.first_backoff * 2_u32.pow(failures - 1);
        let pause = backoff.max(retry_after.unwrap_or_default());
        if pause > MAX_PAUSE {
            return Err(cause);
        }
        let level = if pause > MAX_SILENT_PAUSE { log::Level::Warn } else { log::Level::Info };
        log::log!(level, "{cause}; the next attempt is in {pause:?}");
        wait(pause, &settings.cancels)?;
    }
}

fn wait(pause: Duration, cancels: &[Cancel]) -> Result<()> {
    let end = Instant::now() + pause;
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        ensure!(!cancels.iter().any(Cancel::is_cancelled), Cancelled, "the load was cancelled");
        thread::sleep(left.min(CANCEL_POLL));
    }
    Ok(())
}
