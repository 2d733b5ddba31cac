//! Work that goes on beside its owner, who asks for the outcome now and then.

use std::{
    sync::{
        Arc, Mutex, PoisonError,
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::Duration,
};

use super::{BoxFuture, MAY_BLOCK, RestoreMayBlock};
use crate::{Cancel, Result, cancel::CancelOnDrop, error::error};

/// How soon work notices that it has been abandoned.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// Dropping it drops the work's future, wherever that is waiting.
pub(crate) struct Background<T> {
    /// The mutex only makes it `Sync`.
    outcome: Mutex<Receiver<Result<T>>>,
    _abandoned: CancelOnDrop,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl<T: Send + 'static> Background<T> {
    /// Work that is done at once takes no thread.
    pub async fn start(mut work: BoxFuture<'static, Result<T>>) -> Self {
        let (sender, receiver) = mpsc::channel();
        let abandoned = Cancel::new();
        let background = Self { outcome: Mutex::new(receiver), _abandoned: CancelOnDrop(abandoned.clone()) };
        let mut has_ended = move |waker: &Waker| {
            // What blocks must go to other threads, or the future could not be dropped meanwhile.
            let _restore = RestoreMayBlock(MAY_BLOCK.replace(false));
            let Poll::Ready(outcome) = work.as_mut().poll(&mut Context::from_waker(waker)) else { return false };
            _ = sender.send(outcome);
            true
        };
        if !has_ended(Waker::noop()) {
            let drive = move || {
                let waker = Waker::from(Arc::new(Unpark(thread::current())));
                while !abandoned.is_cancelled() && !has_ended(&waker) {
                    thread::park_timeout(CHECK_INTERVAL);
                }
            };
            // If the thread cannot start, `outcome` says that the work was lost.
            _ = thread::Builder::new().spawn(drive);
        }
        background
    }

    /// Blocks for up to `patience`, and gives `None` if the work is still going on.
    pub fn outcome(&mut self, patience: Duration) -> Option<Result<T>> {
        match self.outcome.get_mut().unwrap_or_else(PoisonError::into_inner).recv_timeout(patience) {
            Ok(outcome) => Some(outcome),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Err(error!(Device, "work on another thread was lost"))),
        }
    }
}
