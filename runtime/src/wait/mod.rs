//! One async API for callers that block and for callers that must not.
//!
//! Natively, the work behind a future blocks. It runs in place for a caller that waits anyway, and on another thread
//! for any other caller, whose executor it must not hold up. In a browser nothing blocks.

#[cfg(not(target_family = "wasm"))]
mod background;

use std::{cell::Cell, pin::Pin};

use crate::{Result, error::error};

/// A future that a trait object can give.
pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

thread_local! {
    /// Whether this thread is inside [`Wait::wait`].
    static MAY_BLOCK: Cell<bool> = const { Cell::new(false) };
}

/// The blocking form of every async call: write `.wait()` in the place of `.await`.
pub trait Wait: Future + Sized {
    /// Does the work on this thread, and gives its result. Do not call it from async code, or in a browser.
    fn wait(self) -> Self::Output {
        let _restore = RestoreMayBlock(MAY_BLOCK.replace(true));
        pollster::block_on(self)
    }
}

impl<F: Future> Wait for F {}

/// Puts back the thread's earlier setting when a wait ends, by a panic too.
struct RestoreMayBlock(bool);

impl Drop for RestoreMayBlock {
    fn drop(&mut self) {
        MAY_BLOCK.set(self.0);
    }
}

/// Turns `work`, which may block, into a future that does not.
pub(crate) fn unblock<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> BoxFuture<'static, T> {
    #[cfg(not(target_family = "wasm"))]
    if !MAY_BLOCK.get() && has_pool() {
        return Box::pin(blocking::unblock(move || work.wait()));
    }
    Box::pin(work)
}

/// The child of a `fork` has none of the pool's threads, and work that it gave them would wait for ever.
#[cfg(not(target_family = "wasm"))]
fn has_pool() -> bool {
    static OWNER: std::sync::OnceLock<u32> = std::sync::OnceLock::new();
    let process = std::process::id();
    *OWNER.get_or_init(|| process) == process
}

#[cfg(not(target_family = "wasm"))]
pub(crate) use background::Background;

/// A browser has no other thread, so there the work is done by the time that it has started.
#[cfg(target_family = "wasm")]
pub(crate) struct Background<T>(Option<Result<T>>);

#[cfg(target_family = "wasm")]
impl<T> Background<T> {
    pub async fn start(work: BoxFuture<'static, Result<T>>) -> Self {
        Self(Some(work.await))
    }

    pub fn outcome(&mut self, _: std::time::Duration) -> Option<Result<T>> {
        self.0.take()
    }
}

/// A value that work may take to another thread. It comes back even if the future that lent it is dropped.
pub(crate) struct Lendable<T> {
    here: Option<T>,
    /// The work that has the value, and gives it back when it ends.
    away: Option<BoxFuture<'static, T>>,
}

impl<T: Send + 'static> Lendable<T> {
    pub fn new(value: T) -> Self {
        Self { here: Some(value), away: None }
    }

    /// The value, unless it is lent out.
    pub fn at_hand(&mut self) -> Option<&mut T> {
        self.here.as_mut()
    }

    /// The value, once any work that has it has ended.
    pub async fn get(&mut self) -> Result<&mut T> {
        if let Some(away) = &mut self.away {
            self.here = Some(away.await);
            self.away = None;
        }
        self.here.as_mut().ok_or_else(|| error!(Device, "the session was lost in an earlier failure"))
    }

    /// Runs `work` on the value without blocking the caller's executor, and gives the value when it is back.
    pub async fn lend<Work>(&mut self, work: impl FnOnce(T) -> Work) -> Result<&mut T>
    where
        Work: Future<Output = T> + Send + 'static,
    {
        self.get().await?;
        if let Some(value) = self.here.take() {
            self.away = Some(unblock(work(value)));
        }
        self.get().await
    }
}
