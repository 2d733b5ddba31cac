//! Trying again after failures that may pass.

use std::{thread, time::Duration};

use crate::{Error, Result};

pub(super) const ATTEMPTS: u32 = 5;
/// Caps `Retry-After`, since an error serves better than a program that seems to hang.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The outcome of one attempt.
pub(super) type Attempt<T> = Result<T, Failure>;

pub(super) enum Failure {
    Permanent(Error),
    /// May pass, though not before the pause that the server asked for.
    Transient(Error, Option<Duration>),
    /// Got further than any attempt before it, so the count of attempts starts again.
    Advanced(Error),
}

impl Failure {
    pub fn into_error(self) -> Error {
        let (Self::Permanent(error) | Self::Transient(error, _) | Self::Advanced(error)) = self;
        error
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Permanent(error)
    }
}

pub(super) fn retry<T>(first_backoff: Duration, mut attempt: impl FnMut() -> Attempt<T>) -> Result<T> {
    let mut failures = 0;
    loop {
        let (cause, asked_pause) = match attempt() {
            Ok(value) => return Ok(value),
            Err(Failure::Permanent(cause)) => return Err(cause),
            Err(Failure::Transient(cause, asked_pause)) => (cause, asked_pause),
            Err(Failure::Advanced(cause)) => {
                failures = 0;
                (cause, None)
            }
        };
        failures += 1;
        if failures == ATTEMPTS {
            return Err(cause.within(format_args!("gave up after {ATTEMPTS} attempts")));
        }
        let backoff = first_backoff * (1 << (failures - 1));
        let pause = backoff.max(asked_pause.unwrap_or_default()).min(LONGEST_PAUSE);
        log::info!("{cause}; trying again in {pause:?}");
        thread::sleep(pause);
    }
}
