//! Blocking and async callers on one core, whose work blocks natively.
//!
//! Work runs in place for a caller that waits anyway, and on another thread for any other, whose executor it must
//! not hold up. In a browser nothing blocks.

use std::{cell::Cell, pin::Pin};

use crate::{Result, error::error};

/// A future that a trait object can give.
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

thread_local! {
    static MAY_BLOCK: Cell<bool> = const { Cell::new(false) };
}

/// The blocking form of every async call: write `.wait()` in the place of `.await`.
pub trait Wait: Future + Sized {
    /// Does the work on this thread, and gives its result. Do not call it from async code, or in a browser.
    fn wait(self) -> Self::Output {
        struct Restore(bool);
        impl Drop for Restore {
            fn drop(&mut self) {
                MAY_BLOCK.set(self.0);
            }
        }
        let _restore = Restore(MAY_BLOCK.replace(true));
        pollster::block_on(self)
    }
}

impl<F: Future> Wait for F {}

/// `work`, which may block, as a future that does not.
pub(crate) fn unblock<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> BoxFuture<'static, T> {
    #[cfg(not(target_family = "wasm"))]
    if !MAY_BLOCK.get() {
        return Box::pin(blocking::unblock(move || work.wait()));
    }
    Box::pin(work)
}

/// A value that work may take to another thread. It comes back even if the future that lent it is dropped.
pub(crate) struct Lendable<T> {
    here: Option<T>,
    away: Option<BoxFuture<'static, T>>,
}

impl<T: Send + 'static> Lendable<T> {
    pub fn new(value: T) -> Self {
        Self { here: Some(value), away: None }
    }

    pub async fn get(&mut self) -> Result<&mut T> {
        if let Some(away) = &mut self.away {
            (self.here, self.away) = (Some(away.await), None);
        }
        self.here.as_mut().ok_or_else(|| error!(Device, "the session was lost in an earlier failure"))
    }

    pub async fn lend<Work: Future<Output = T> + Send + 'static>(&mut self, work: fn(T) -> Work) -> Result<&mut T> {
        self.get().await?;
        self.away = self.here.take().map(work).map(unblock);
        self.get().await
    }
}
